# docker build -f docker/Dockerfile -t dpcheck .
# One image for hosts with and without GPUs: torch's wheel brings CUDA, and NVIDIA's container runtime the driver.

FROM debian:bookworm-slim AS runtime
COPY docker/install-runtime.sh /opt/dpcheck/docker/
ARG TORCH=torch==2.11.0
RUN /opt/dpcheck/docker/install-runtime.sh "$TORCH"

FROM runtime AS build
COPY docker/install-build-tools.sh /source/docker/
RUN /source/docker/install-build-tools.sh
COPY CMakeLists.txt /source/
COPY src /source/src
COPY docker/build.sh /source/docker/
# Each compiler takes up to 3 GiB.
ARG JOBS=2
RUN /source/docker/build.sh "$JOBS"

FROM runtime
COPY --from=build /opt/dpcheck /opt/dpcheck
COPY docker/add-user.sh docker/common.sh docker/head.sh docker/worker.sh /opt/dpcheck/docker/
# The owner of the reports. ssh refuses a user without a name, so `docker run --user` would not do.
ARG USER_ID=1000
ARG GROUP_ID=1000
RUN /opt/dpcheck/docker/add-user.sh "$USER_ID" "$GROUP_ID"
ENV PATH=/opt/dpcheck/bin:/opt/dpcheck/docker:/opt/venv/bin:$PATH
USER dpcheck
WORKDIR /project
CMD ["dpcheck", "--help"]
