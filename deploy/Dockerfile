# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t oarlock:cpu .
#   docker build -f deploy/Dockerfile --target gpu -t oarlock:gpu .
FROM python:3.12-slim AS base
# KubeRay's probes call wget.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 oarlock
COPY pyproject.toml constraints.txt README.md LICENSE /opt/oarlock/
COPY src /opt/oarlock/src
COPY examples /opt/oarlock/examples
ENV PIP_CONSTRAINT=/opt/oarlock/constraints.txt \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:1/
WORKDIR /home/oarlock
# Jupyter prints the address, with its token. Publish the port to loopback only: -p 127.0.0.1:8888:8888.
CMD ["jupyter", "lab", "--ip=0.0.0.0", "--no-browser"]

# PyTorch's usual build brings its own CUDA libraries, so the host needs only the driver.
FROM base AS gpu
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/opt/oarlock[cluster,gpu,report,vision]" jupyterlab
USER 1000

FROM base AS cpu
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --extra-index-url https://download.pytorch.org/whl/cpu \
    "/opt/oarlock[cluster,report,vision]" jupyterlab
USER 1000
