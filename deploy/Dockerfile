# From the root of the repository: docker build -f deploy/Dockerfile -t tocsin .
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
ARG EXTRAS=apprise,cloud,protobuf
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY processor processor
COPY plugins plugins
RUN python -m venv /opt/tocsin && /opt/tocsin/bin/pip install --no-cache-dir ".[${EXTRAS}]" \
    && /opt/tocsin/bin/tocsin compile

FROM ${PYTHON_IMAGE}
# tini reaps what SYSTEM commands leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp tocsin \
    && install -d -o tocsin -g tocsin /var/lib/tocsin/dumps
COPY --from=build /opt/tocsin /opt/tocsin
ENV PATH=/opt/tocsin/bin:$PATH
USER 10001:10001
WORKDIR /etc/tocsin
ENTRYPOINT ["tini", "--", "tocsin"]
CMD ["--help"]
