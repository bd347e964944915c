package remote_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestEachErrorNamesItsCure(t *testing.T) {
	s := newServer(t)
	bucket := s.open("")
	for _, c := range []struct {
		status            int
		code, home, words string
		isFinal           bool
	}{
		{400, "ExpiredToken", "", "expired (ExpiredToken): renew them", false},
		{400, "InvalidToken", "", "AWS_SESSION_TOKEN", false},
		{403, "InvalidAccessKeyId", "", "does not know this access key", true},
		{403, "SignatureDoesNotMatch", "", "check the secret key", true},
		{403, "AccessDenied", "eu-west-1", "allow s3:GetObject", true},
		{403, "RequestTimeTooSkewed", "", "clock", false},
		{403, "InvalidObjectState", "", "restore the remote", true},
		{301, "PermanentRedirect", "eu-west-1", "add region=eu-west-1", true},
		{301, "PermanentRedirect", "", "add region=NAME", true},
		{400, "AuthorizationHeaderMalformed", "eu-west-1", "add region=eu-west-1", true},
		{400, "KMS.DisabledException", "us-east-1", "KMS key", false},
		{404, "NoSuchBucket", "", "create it", true},
		{503, "SlowDown", "", "too many requests", false},
		{507, "XMinioStorageFull", "", "free some space", true},
		{500, "InternalError", "", "try again later", false},
		{418, "Odd\n\u009b2J", "", "answers 418 Odd: check", false},
	} {
		s.setRule(func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("X-Amz-Bucket-Region", c.home)
			return refuse(w, c.status, c.code)
		})
		err := bucket.ReadAt(t.Context(), "x", nil, 0)
		wantText(t, fmt.Sprint(err), c.words)
		want(t, "whether "+c.code+" is final", errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist), c.isFinal)
	}
}

func TestAnUnknownCertificateNamesItsCure(t *testing.T) {
	s := startServer(t, func(handler http.Handler) *httptest.Server {
		quiet := httptest.NewUnstartedServer(handler)
		quiet.Config.ErrorLog = log.New(io.Discard, "", 0)
		quiet.StartTLS()
		return quiet
	})
	wantText(t, textOf(s.open("").List(t.Context(), "")), "AWS_CA_BUNDLE")
}

func TestEachSourceOfCredentialsNamesItsCure(t *testing.T) {
	s := newServer(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	s.setRule(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>")
		return true
	})
	const account = "sso_account_id=1\nsso_role_name=r\n"
	portal := "sso_region=us-east-1\nsso_start_url=" + s.URL + "\n"
	for profile, words := range map[string]string{
		"":               "set AWS_ACCESS_KEY_ID",
		account + portal: "aws sso login",
		account + "sso_session=s\n[sso-session s]\n" + portal:                                            "aws sso login",
		"credential_process=echo hush":                                                                   "credential_process",
		"role_arn=" + roleARN + "\nweb_identity_token_file=" + t.TempDir() + "/absent":                   "token file",
		"role_arn=" + roleARN + "\nsource_profile=default\naws_access_key_id=k\naws_secret_access_key=s": "cannot assume the role (AccessDenied)",
	} {
		writeFileAt(t, "AWS_CONFIG_FILE", "[default]\nregion=us-east-1\n"+profile+"\n")
		err := s.open("").ReadAt(t.Context(), "x", nil, 0)
		wantText(t, fmt.Sprint(err), words)
		want(t, "whether a program's output shows", strings.Contains(err.Error(), "hush"), false)
		want(t, "whether it passes for a missing object", errors.Is(err, fs.ErrNotExist), false)
	}
}

func TestRenewedCredentialsArePickedUp(t *testing.T) {
	s := newServer(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	issue := func(key, refusal string) {
		writeFileAt(t, "AWS_SHARED_CREDENTIALS_FILE", "[default]\naws_secret_access_key=s\naws_access_key_id="+key+"\n")
		s.setRule(func(w http.ResponseWriter, r *http.Request) bool {
			return !strings.Contains(r.Header.Get("Authorization"), "Credential="+key+"/") && refuse(w, http.StatusForbidden, refusal)
		})
	}
	bucket := s.open("")
	issue("first", "AccessDenied")
	wantText(t, textOf(bucket.List(t.Context(), "")), "no usable AWS credentials")
	s.upload(bucket)
	for _, refusal := range []string{"ExpiredToken", "InvalidAccessKeyId", "AccessDenied"} {
		issue("after"+refusal, refusal)
		s.upload(bucket)
		want(t, "what was sent again", string(s.objects["p/x"]), "data")
	}
}
