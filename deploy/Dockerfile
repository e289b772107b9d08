# From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg VERSION=v0.1.0 -t muster .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
ARG TARGETOS TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X muster/internal/cli.version=$VERSION" -o /image/usr/local/bin/muster ./cmd/muster
RUN mkdir -p /image/etc/ssl/certs /image/usr/share /image/tmp /state \
    && chmod 1777 /image/tmp \
    && cp /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ \
    && cp "$(go env GOROOT)/lib/time/zoneinfo.zip" /image/usr/share/ \
    && echo 'muster:x:65532:65532::/var/lib/muster:/sbin/nologin' >/image/etc/passwd

FROM scratch
COPY --from=build /image/ /
COPY --from=build --chown=65532:65532 /state /var/lib/muster
COPY LICENSE /usr/share/doc/muster/LICENSE
ENV PATH=/usr/local/bin MUSTER_DIR=/var/lib/muster ZONEINFO=/usr/share/zoneinfo.zip
USER 65532:65532
WORKDIR /var/lib/muster
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/muster"]
CMD ["--help"]
