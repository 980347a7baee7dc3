# Build from the root of surestep's checkout, as compose.yaml does.
FROM python:3.13-slim

WORKDIR /surestep
COPY pyproject.toml README.md LICENSE ./
COPY spec/*.tla spec/
COPY src src
# Add the extras and the packages that your graphs need.
RUN pip install --no-cache-dir ".[server,postgres]"

WORKDIR /app
COPY examples/deployed/langgraph.json examples/deployed/app.py ./
USER nobody
ENV LOG_JSON=true
EXPOSE 2024
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:2024/ready')"]
# In this form no shell is started, so SIGTERM reaches the server.
CMD ["surestep", "serve", "--host", "0.0.0.0", "--port", "2024"]
