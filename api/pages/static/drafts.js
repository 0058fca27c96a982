// What is typed into a form outlives a reload, and a visit to another page, for as long as the tab is open.

const nameOf = (form) => `kiledger-draft ${form.dataset.draft} ${form.dataset.run}`;

export const typedInto = (form) => Object.fromEntries(new FormData(form));

export function keepDraft(form) {
  const draft = JSON.parse(sessionStorage.getItem(nameOf(form)));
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
  sessionStorage.removeItem(nameOf(form));
}

function save(form) {
  sessionStorage.setItem(nameOf(form), JSON.stringify(typedInto(form)));
}
