# docker build --build-arg PYTORCH=pre -t torchtestkit . && docker run --rm torchtestkit
ARG PYTHON=3.12
FROM python:${PYTHON}-slim

# inductor needs a C++ compiler, and the test of installing needs git.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git \
    && rm -rf /var/lib/apt/lists/*

# stable, pre or a version; and cpu or a CUDA build such as cu128.
ARG PYTORCH=stable
ARG BUILD=cpu
ENV PIP_NO_CACHE_DIR=1
WORKDIR /torchtestkit
COPY . .
RUN .ci/install "$PYTORCH" "$BUILD"

CMD [".ci/job"]
