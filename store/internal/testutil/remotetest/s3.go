package remotetest

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"time"
)

type listing struct {
	XMLName               xml.Name `xml:"ListBucketResult"`
	NextContinuationToken string   `xml:",omitempty"`
	Contents              []listed
}

type listed struct {
	Key          string
	Size         int
	LastModified time.Time
}

// ServeHTTP answers the S3 requests that tensorfs makes, for any bucket's name.
func (b Bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := b.serve(w, r); errors.Is(err, fs.ErrNotExist) {
		http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (b Bucket) serve(w http.ResponseWriter, r *http.Request) error {
	_, name, _ := strings.Cut(r.URL.Path[1:], "/")
	switch {
	case r.URL.Query().Has("list-type"):
		return b.serveListing(w, r)
	case r.Method == http.MethodDelete:
		return b.Delete(r.Context(), name)
	case r.Method == http.MethodPut:
		data, err := io.ReadAll(r.Body)
		if err != nil {
			return err
		}
		return b.Write(r.Context(), name, data)
	}
	data, err := b.Get(r.Context(), name)
	if err == nil {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
	return err
}

func (b Bucket) serveListing(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	prefix := query.Get("prefix")
	if query.Has("delimiter") { // a remote has one object outside its folders
		prefix += "format"
	}
	page, isLast, err := b.page(r.Context(), prefix, query.Get("continuation-token"))
	if err != nil {
		return err
	}
	var answer listing
	for _, object := range page {
		answer.Contents = append(answer.Contents, listed{object.name, len(object.data), object.modified.UTC()})
	}
	if !isLast {
		answer.NextContinuationToken = page[len(page)-1].name
	}
	return xml.NewEncoder(w).Encode(answer)
}
