ARG GO_IMAGE=docker.io/library/golang:1.26
FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /taintkeeper ./cmd/taintkeeper

# The binary needs no files: it trusts only the CAs that its kubeconfigs name.
FROM scratch
COPY --from=build /taintkeeper /taintkeeper
USER 65532:65532
ENTRYPOINT ["/taintkeeper"]
