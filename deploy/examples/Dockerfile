# The Python client and its examples. Build it from the top of the checkout.
FROM docker.io/library/python:3.11-slim
COPY pyproject.toml README.md /src/
COPY client/python /src/client/python
RUN REPLAYRING_CLIENT_ONLY=1 pip install --no-cache-dir '/src[torchrl]' gymnasium matplotlib
ENV HOME=/tmp USER=learner
WORKDIR /src/client/python/examples
