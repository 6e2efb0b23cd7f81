# The last stage is the serving image. `--target training` builds the one that has torch.
# Any Debian-like base with Python 3.14 and its venv module will do.
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS service-build
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY service service
COPY training training
RUN python3 -m venv /opt/topslot && /opt/topslot/bin/pip install -c constraints.txt ".[grpc]"

FROM service-build AS training-build
# Which build of torch to install: see deploy/install-torch.
ARG TORCH=cpu
COPY deploy/install-torch deploy/
RUN deploy/install-torch /opt/topslot/bin/pip && /opt/topslot/bin/pip install -c constraints.txt ".[train]"

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --create-home topslot && install -d -o topslot /models
ENV PATH=/opt/topslot/bin:$PATH PYTHONDONTWRITEBYTECODE=1 TOPSLOT_MODELS=/models
USER 10001
WORKDIR /home/topslot
ENTRYPOINT ["topslot"]

FROM runtime AS training
COPY --from=training-build /opt/topslot /opt/topslot

FROM runtime AS serving
COPY --from=service-build /opt/topslot /opt/topslot
ENV TOPSLOT_HOST=0.0.0.0 TOPSLOT_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['TOPSLOT_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["serve"]
