# docker build -t fedadmm .
# docker run --rm fedadmm
# docker run --rm --user "$(id -u)" -v "$PWD:/work" fedadmm mpirun -n 4 fedadmm fit --data ...

FROM python:3.13-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY . /src
RUN python -m venv --without-pip /opt/fedadmm \
    && python -m pip --python /opt/fedadmm/bin/python install --no-cache-dir "/src[mpich]"
# The build falls back on NumPy in silence; an image must have the compiled core.
RUN /opt/fedadmm/bin/python -I -c "from fedadmm.kernels.backend import core; assert core"
RUN find /opt/fedadmm -type d -name tests -prune -exec rm -r {} +

FROM python:3.13-slim
RUN useradd --create-home --uid 1000 fedadmm && install -d -o fedadmm /work
COPY --from=build /opt/fedadmm /opt/fedadmm
COPY --chown=fedadmm graphs /work/graphs
ENV PATH=/opt/fedadmm/bin:$PATH MPLCONFIGDIR=/tmp/matplotlib
USER fedadmm
WORKDIR /work
CMD ["mpirun", "-n", "4", "python", "-m", "fedadmm"]
