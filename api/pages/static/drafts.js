// What is typed into a form outlives a reload and a closed tab.
// It is kept twice: the browser's copy is for the next tab, and this tab's copy is safe from what another tab types.

const nameOf = (form) => `kiledger-draft ${form.dataset.draft} ${form.dataset.run}`;

export const typedInto = (form) => Object.fromEntries(new FormData(form));

export function keepDraft(form) {
  const draft = JSON.parse(sessionStorage.getItem(nameOf(form)) ?? localStorage.getItem(nameOf(form)));
  if (draft) fill(form, draft);
  form.addEventListener("input", () => save(form));
}

export const hasDraft = (form) => sessionStorage.getItem(nameOf(form)) !== null;

export function fill(form, typed) {
  for (const [name, text] of Object.entries(typed)) if (form.elements[name]) form.elements[name].value = text;
  form.closest("details")?.setAttribute("open", "");
  save(form);
}

export function discardDraft(form) {
  form.reset();
  forget(nameOf(form));
}

function save(form) {
  const isBlank = [...form.querySelectorAll("textarea, input:not([type=hidden])")].every(({ value }) => !value.trim());
  if (isBlank) return forget(nameOf(form));
  for (const storage of [sessionStorage, localStorage]) storage.setItem(nameOf(form), JSON.stringify(typedInto(form)));
}

function forget(name) {
  if (localStorage.getItem(name) === sessionStorage.getItem(name)) localStorage.removeItem(name);
  sessionStorage.removeItem(name);
}
