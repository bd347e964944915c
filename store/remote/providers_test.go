package remote_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"tensorfs/store/remote"
)

// MinIO refuses a large aws-chunked body. GCS refuses any, and a signed Accept-Encoding.
func TestRequestsOverHTTPSArePlain(t *testing.T) {
	s := newTLSServer(t)
	s.setRule(func(_ http.ResponseWriter, r *http.Request) bool {
		if request := strings.ToLower(fmt.Sprint(r.URL, r.Header)); strings.Contains(request, "chunked") ||
			strings.Contains(request, "accept-encoding;") || strings.Contains(request, "x-id") || strings.Contains(request, "x-amz-checksum") {
			t.Errorf("%s %s", r.Method, request)
		}
		if asked := r.Header.Get("Accept-Encoding"); asked != "identity" {
			t.Errorf("%s accepts %q", r.Method, asked)
		}
		return false
	})
	wantObjectsToWork(t, s.open(""))
	want(t, "checksum", s.upload(s.open("")).Header.Get("Content-MD5"), "jXd/OF09/siBXSD3SWAm3A==")
	want(t, "checksum when none is wanted", s.upload(s.open("request_checksum_calculation=when_required")).Header.Get("Content-MD5"), "")
}

func TestDirectoryBucket(t *testing.T) {
	s := newTLSServer(t)
	s.setRule(func(w http.ResponseWriter, r *http.Request) bool {
		query := r.URL.Query()
		switch {
		case query.Has("session"):
			fmt.Fprint(w, `<CreateSessionResult><Credentials><AccessKeyId>k</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
				<SessionToken>session</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>`)
			return true
		case r.Header.Get("X-Amz-S3session-Token") != "session":
			return refuse(w, http.StatusForbidden, "AccessDenied")
		case query.Has("list-type") && !strings.HasSuffix(query.Get("prefix"), "/"), r.Header.Get("Content-MD5") != "":
			return refuse(w, http.StatusBadRequest, "InvalidRequest")
		}
		return false
	})
	bucket := must(remote.Open(t.Context(), "s3://bucket--usw2-az1--x-s3/p?region=us-west-2"))
	wantObjectsToWork(t, bucket)
	want(t, "checksum", s.upload(bucket).Header.Get("X-Amz-Checksum-Crc32"), "rfPzYw==")
}

func TestListingsFetchOnlyWhatIsAskedFor(t *testing.T) {
	s, requests := newServer(t), 0
	for i := range 10 {
		s.objects[fmt.Sprint("p/packs/", i)] = nil
	}
	s.setRule(func(http.ResponseWriter, *http.Request) bool { requests++; return false })
	want(t, "names", scanned(t, s.open(""), "format"), "")
	want(t, "names", scanned(t, s.open(""), "tables/"), "")
	want(t, "requests", requests, 2)
}

func TestEachPageOfAListingHasItsOwnRetries(t *testing.T) {
	s, tries := newServer(t), map[string]int{}
	for i := range 6 {
		s.objects[fmt.Sprint("p/packs/", i)] = nil
	}
	s.setRule(func(w http.ResponseWriter, r *http.Request) bool {
		page := r.URL.Query().Get("continuation-token")
		tries[page]++
		return page != "" && tries[page] == 1 && refuse(w, http.StatusServiceUnavailable, "SlowDown")
	})
	want(t, "objects", len(must(s.open("").List(t.Context(), "packs/"))), 6)
	want(t, "tries", fmt.Sprint(tries), "map[:1 p/packs/1:2 p/packs/3:2]")
}

func TestClockSkewIsCorrected(t *testing.T) {
	s := newServer(t)
	bucket := s.open("")
	for _, skew := range []time.Duration{time.Hour, -time.Hour, 0} {
		refusals := 0
		s.setRule(func(w http.ResponseWriter, r *http.Request) bool {
			now := time.Now().Add(skew)
			w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
			if signed := must(time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))); now.Sub(signed).Abs() < 15*time.Minute {
				return false
			}
			refusals++
			return refuse(w, http.StatusForbidden, "RequestTimeTooSkewed")
		})
		s.upload(bucket)
		want(t, "objects", fmt.Sprint(must(bucket.List(t.Context(), ""))), "map[x:4]")
		want(t, "refusals", refusals, 1)
	}
}
