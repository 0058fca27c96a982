FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/kiledger \
    && /opt/kiledger/bin/pip install --no-cache-dir -c /source/constraints.txt /source

FROM python:3.11-slim
COPY --from=build /opt/kiledger /opt/kiledger
RUN useradd --uid 10001 --create-home kiledger && install -d -o kiledger -g kiledger -m 700 /data
ENV PATH=/opt/kiledger/bin:$PATH KILEDGER_DATA=/data
USER 10001
VOLUME /data
EXPOSE 8000
CMD ["kiledger", "serve", "--host", "0.0.0.0"]
