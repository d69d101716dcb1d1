# Build from the top of the checkout: docker build -f deploy/Dockerfile -t sampleguard .
FROM python:3.11-slim AS build
COPY pyproject.toml constraints.txt README.md /source/
COPY proxy /source/proxy
COPY policies /source/policies
RUN python -m venv /opt/sampleguard \
    && /opt/sampleguard/bin/pip install --no-cache-dir -c /source/constraints.txt '/source[valkey]'

FROM python:3.11-slim
RUN useradd --uid 10001 --home-dir /var/lib/sampleguard --create-home sampleguard
COPY --from=build /opt/sampleguard /opt/sampleguard
USER 10001
ENV PATH=/opt/sampleguard/bin:$PATH \
    SAMPLEGUARD_LISTEN=0.0.0.0:8400 \
    XDG_STATE_HOME=/var/lib \
    SAMPLEGUARD_STORE=/var/lib/sampleguard/answers.sqlite
EXPOSE 8400
HEALTHCHECK --interval=30s --timeout=5s CMD ["python", "-c", "import http.client, os; \
address = os.environ.get('SAMPLEGUARD_ADMIN_LISTEN') or os.environ['SAMPLEGUARD_LISTEN']; \
proxy = http.client.HTTPConnection('127.0.0.1', int(address.rpartition(':')[2])); \
proxy.request('GET', '/sampleguard/healthz'); exit(proxy.getresponse().status != 200)"]
ENTRYPOINT ["sampleguard"]
CMD ["serve"]
