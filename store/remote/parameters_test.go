package remote_test

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"tensorfs/store/remote"
)

const roleARN = "arn:aws:iam::123456789012:role/r"

// openIdle opens a bucket with no endpoint in the variables. It is only for looking at, never for a request.
func openIdle(t *testing.T, location string) *remote.Bucket {
	t.Setenv("AWS_ENDPOINT_URL", "")
	t.Setenv("AWS_ENDPOINT_URL_S3", "")
	return must(remote.Open(t.Context(), location))
}

func addressOf(t *testing.T, query string) string {
	return must(openIdle(t, "s3://bucket/p?"+query).Address(t.Context()))
}

func TestParametersChooseTheAddress(t *testing.T) {
	const other = "endpoint=http://server.test"
	for query, address := range map[string]string{
		"":                                "https://bucket.s3.us-east-1.amazonaws.com",
		"region=eu-west-1&region=ignored": "https://bucket.s3.eu-west-1.amazonaws.com",
		"fips=true":                       "https://bucket.s3-fips.us-east-1.amazonaws.com",
		"dualstack=1":                     "https://bucket.s3.dualstack.us-east-1.amazonaws.com",
		"fips=false&dualstack=F":          "https://bucket.s3.us-east-1.amazonaws.com",
		"use_path_style=true":             "https://s3.us-east-1.amazonaws.com/bucket",
		"use_path_style=1":                "https://bucket.s3.us-east-1.amazonaws.com",
		other:                             "http://server.test/bucket",
		other + "&use_path_style=false":   "http://bucket.server.test",
	} {
		want(t, query, addressOf(t, query), address)
	}
}

func TestVariablesApplyUnlessAParameterDoes(t *testing.T) {
	t.Setenv("AWS_REGION", "us-west-2")
	t.Setenv("AWS_USE_FIPS_ENDPOINT", "true")
	want(t, "address", addressOf(t, "region=&fips=false"), "https://bucket.s3-fips.us-west-2.amazonaws.com")
	want(t, "address", addressOf(t, "region=us-east-2"), "https://bucket.s3-fips.us-east-2.amazonaws.com")
}

func TestParametersChooseTheCredentials(t *testing.T) {
	s := newServer(t)
	writeFileAt(t, "AWS_CONFIG_FILE", "[profile work]\nregion=eu-north-1\naws_access_key_id=worker\naws_secret_access_key=s\n")
	signature := func(query string) string { return s.upload(s.open(query)).Header.Get("Authorization") }
	wantText(t, signature("anonymous=false"), "Credential=user/", "/us-east-1/s3/")
	wantText(t, signature("region=auto"), "/auto/s3/")
	wantText(t, signature("profile=work"), "Credential=worker/", "/eu-north-1/s3/")
	want(t, "an anonymous signature", signature("anonymous=true"), "")
}

func TestRoleParameters(t *testing.T) {
	token := filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(token, []byte("jwt"), 0o600))
	const session = "&role_session_name=me&role_duration=2h"
	for query, asked := range map[string]string{
		"":                               "Action=AssumeRole&DurationSeconds=900&ExternalId=",
		session + "&role_external_id=id": "Action=AssumeRole&RoleSessionName=me&DurationSeconds=7200&ExternalId=id",
		session + "&web_identity_token_file=" + token: "Action=AssumeRoleWithWebIdentity&RoleSessionName=me&DurationSeconds=7200&WebIdentityToken=jwt",
	} {
		s := newServer(t)
		bucket := s.open("region=eu-west-1&role=" + roleARN + query)
		want(t, "sessions after Open", len(s.sessions), 0)
		s.upload(bucket)
		wantText(t, s.upload(bucket).Header.Get("Authorization"), "Credential=assumed/")
		want(t, "sessions", len(s.sessions), 1)
		for name, values := range must(url.ParseQuery(asked + "&RoleArn=" + roleARN)) {
			want(t, name, s.sessions[0].Get(name), values[0])
		}
	}
}

func TestAFailedRequestForCredentialsIsRepeated(t *testing.T) {
	s := newServer(t)
	writeFileAt(t, "AWS_CONFIG_FILE", "[profile r]\nregion=eu-west-1\nsource_profile=r\nrole_arn="+roleARN+"\naws_access_key_id=k\naws_secret_access_key=s\n")
	s.setRule(func(w http.ResponseWriter, _ *http.Request) bool {
		return len(s.sessions) == 1 && refuse(w, http.StatusServiceUnavailable, "Unavailable")
	})
	check(t, s.open("profile=r").Write(t.Context(), "x", nil))
	want(t, "requests to STS", len(s.sessions), 2)
}

func TestChecksumParameters(t *testing.T) {
	s := newServer(t)
	for query, checksum := range map[string]string{
		"": "rfPzYw==",
		"request_checksum_calculation=when_supported": "rfPzYw==",
		"request_checksum_calculation=WHEN_REQUIRED":  "",
	} {
		want(t, query, s.upload(s.open(query)).Header.Get("X-Amz-Checksum-Crc32"), checksum)
	}
	check(t, s.open("").ReadAt(t.Context(), "x", make([]byte, 4), 0))
	want(t, "the checksum that a read asks for", s.last.Header.Get("X-Amz-Checksum-Mode"), "")
	t.Setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
	want(t, "with the variable", s.upload(s.open("")).Header.Get("X-Amz-Checksum-Crc32"), "")
}

func TestBadURLsAreRefused(t *testing.T) {
	newServer(t)
	for rest, words := range map[string]string{
		"?regoin=x":                         `"regoin": it is unknown`,
		"?ssetype=AES256":                   "unknown",
		"?kmskeyid=k":                       "unknown",
		"?accelerate=true":                  "unknown",
		"?disable_https=true":               "unknown",
		"?anonymous":                        "true or false",
		"?fips=yes":                         "true or false",
		"?dualstack=yes":                    "true or false",
		"?request_checksum_calculation=no":  "when_required",
		"?role=admin":                       "an ARN",
		"?role=arn:x&role_duration=60":      "a duration",
		"?role=arn:x":                       "needs a region",
		"?role=arn:x&anonymous=true":        "remove role or anonymous",
		"?role_session_name=me":             "add role=ARN",
		"?profile=absent":                   "absent",
		"?endpoint=server.test":             "an endpoint is",
		"?endpoint=http://me:x@server.test": "no credentials",
		"/a/../b":                           "cannot be a prefix",
		"/a//b":                             "cannot be a prefix",
		"/a%0Ab":                            "cannot be a prefix",
		"?role=arn:x&role_external_id=i&web_identity_token_file=f": "no external ID",
	} {
		wantText(t, textOf(remote.Open(t.Context(), "s3://bucket"+rest)), words)
	}
}

func TestTheNameOfARemote(t *testing.T) {
	s := newServer(t)
	want(t, "name", s.open("").String(), "s3://bucket/p?endpoint="+s.URL)
	for location, wanted := range map[string]string{
		"s3://bucket/": "s3://bucket",
		"s3://bucket//a%20b/c/?region=x&fips=true":   "s3://bucket/a b/c",
		"s3://bucket/p?endpoint=http://server.test/": "s3://bucket/p?endpoint=http://server.test/",
		"file://localhost/a%20b/../c/":               "file:///c",
	} {
		want(t, location, openIdle(t, location).String(), wanted)
	}
}
