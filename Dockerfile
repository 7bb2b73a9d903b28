ARG BASE=docker.io/library/debian:12-slim

FROM $BASE AS build
WORKDIR /src
COPY . .
RUN ./run package deb

FROM $BASE
RUN --mount=type=bind,from=build,source=/src/dist,target=/packages \
    apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends /packages/*.deb \
 && apt-get clean && rm -rf /var/lib/apt/lists/* \
 && install -d -o 10001 -g 10001 /data
USER 10001:10001
# The daemon refuses to start on this address without tokens, client certificates or
# --allow-insecure. It is a flag of the default command, since a variable would override --config.
EXPOSE 50151
ENTRYPOINT ["replayring"]
CMD ["serve", "--listen", "0.0.0.0:50151"]
