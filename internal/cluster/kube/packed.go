package kube

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
)

// maxUnpacked bounds what stored bytes may unpack to.
const maxUnpacked = 32 << 20

// Pack returns a value as gzipped JSON, so that more fits in a ConfigMap.
func Pack(value any) ([]byte, error) {
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	if err := json.NewEncoder(zipper).Encode(value); err != nil {
		return nil, err
	}
	err := zipper.Close()
	return out.Bytes(), err
}

// Unpack is the reverse of Pack.
func Unpack(data []byte, value any) error {
	zipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return err
	}
	return json.NewDecoder(io.LimitReader(zipped, maxUnpacked)).Decode(value)
}
