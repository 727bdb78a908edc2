# From the repository's root: docker build -f deploy/Dockerfile -t qstream .

FROM python:3.12.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/qstream \
 && /opt/qstream/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[cluster]"
# Into the package, for any CPU of this architecture.
RUN NUMBA_CPU_NAME=generic /opt/qstream/bin/qstream compile

FROM python:3.12.11-slim-bookworm
RUN useradd --uid 10001 --no-create-home qstream \
 && install -d -o qstream -g qstream /var/lib/qstream /var/cache/qstream
COPY --from=build /opt/qstream /opt/qstream
COPY deploy/entrypoint.py /opt/qstream/entrypoint.py
# Other filters are compiled at their first use, into the cache's volume.
ENV PATH=/opt/qstream/bin:$PATH XDG_CACHE_HOME=/var/cache NUMBA_CPU_NAME=generic
VOLUME ["/var/lib/qstream", "/var/cache/qstream"]
USER 10001
WORKDIR /var/lib/qstream
ENTRYPOINT ["python", "/opt/qstream/entrypoint.py", "qstream"]
CMD ["run", "/etc/qstream/qstream.toml"]
