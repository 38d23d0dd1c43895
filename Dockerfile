# Any image with Python 3.14 and its venv module.
ARG BASE=python:3.14-slim-trixie

# The locked dependencies come first, so that a change to the source reuses their layer.
FROM ${BASE} AS dependencies
# cpu, cuda, or one of PyTorch's variants, such as cu126.
ARG TORCH=cpu
COPY container/install.sh /source/container/
COPY .python-version requirements.lock /source/
RUN sh /source/container/install.sh /opt/statecast dependencies

FROM dependencies AS app
ARG STATECAST_MIRROR=https://raw.githubusercontent.com
COPY . /source
RUN sh /source/container/install.sh /opt/statecast app atlases

FROM ${BASE}
COPY --from=app /opt/statecast /opt/statecast
ENV PATH=/opt/statecast/bin:$PATH \
    STATECAST_DATA=/opt/statecast/atlases

ARG VERSION=unreleased
ARG REVISION=""
ARG SOURCE=""
LABEL org.opencontainers.image.title="statecast" \
      org.opencontainers.image.description="A BIDS-App that preprocesses and denoises fMRI, detects brain states and predicts task maps from rest" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION" \
      org.opencontainers.image.source="$SOURCE"

WORKDIR /tmp
ENTRYPOINT ["/opt/statecast/run.py"]
