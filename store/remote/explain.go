package remote

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// explained is an error in words for the user. The store tries again unless
// its kind is fs.ErrNotExist or fs.ErrPermission.
type explained struct {
	text string
	kind error
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.kind }

var (
	errMissing  = explained{"it is missing", fs.ErrNotExist}
	errCutShort = explained{"it is cut short", fs.ErrNotExist}
)

// cure is what to say of one of a server's error codes.
type cure struct {
	cause, advice string
	kind          error
}

const denied = "access is denied"

var (
	expired = cure{"the credentials have expired", "renew them", nil} // which may happen before the next try
	full    = cure{"the server has no room", "free some space, or raise the bucket's quota", fs.ErrPermission}
	garbled = cure{"the upload was damaged on its way", "check the network and any proxy", nil}

	cures = map[string]cure{
		"ExpiredToken":          expired,
		"TokenRefreshRequired":  expired,
		"InvalidToken":          {"the session token is not valid", "renew it, or unset AWS_SESSION_TOKEN", nil},
		"InvalidAccessKeyId":    {denied, "the server does not know this access key, so check it and the endpoint", fs.ErrPermission},
		"SignatureDoesNotMatch": {denied, "check the secret key", fs.ErrPermission},
		"AllAccessDisabled":     {denied, "the bucket or its account is disabled, so ask its provider", fs.ErrPermission},
		"RequestTimeTooSkewed":  {"this machine's clock is too far from the server's", "set it", nil},
		"NoSuchBucket":          {"there is no such bucket", "check its name, or create it", fs.ErrNotExist},
		"InvalidBucketName":     {"no bucket can have that name", "check the URL", fs.ErrNotExist},
		"PermanentRedirect":     {"the bucket is in another region", "add region=NAME to the URL", fs.ErrPermission},
		"InvalidObjectState":    {"an object is archived", "restore the remote's objects, and keep them in a storage class that can be read at once", fs.ErrPermission},
		"SlowDown":              {"the server gets too many requests", "try again later, or from fewer machines", nil},
		"RequestTimeout":        {"the server gave up waiting for the upload", "check the network", nil},
		"NotImplemented":        {"the server lacks a feature", "try request_checksum_calculation=when_required in the URL", nil},

		"BadDigest":                      garbled,
		"XAmzContentSHA256Mismatch":      garbled,
		"QuotaExceeded":                  full,
		"XMinioStorageFull":              full,
		"XMinioAdminBucketQuotaExceeded": full,
	}

	permissions = map[string]string{
		"ListObjectsV2": "s3:ListBucket",
		"GetObject":     "s3:GetObject",
		"PutObject":     "s3:PutObject",
		"DeleteObject":  "s3:DeleteObject",
		"CreateSession": "s3express:CreateSession",
	}
)

// explain turns the client's chain of errors into a cause and a cure. region is the one that was asked.
func explain(err error, region string) error {
	operation := innermostOperation(err)
	if operation == nil {
		return err
	}
	if missing, found := errors.AsType[noCredentials](err); found {
		return missing
	}
	if untrusted, found := errors.AsType[*tls.CertificateVerificationError](err); found {
		return explained{fmt.Sprintf("cannot trust the server (%v): check the endpoint, or name its CA's file in AWS_CA_BUNDLE", untrusted.Err), fs.ErrPermission}
	}
	if request, failed := errors.AsType[*url.Error](err); failed {
		return explained{fmt.Sprintf("cannot reach the server (%v): check the endpoint and the network", request.Err), nil}
	}
	response, answered := errors.AsType[*smithyhttp.ResponseError](err)
	if !answered {
		return operation.Err
	}
	status := response.HTTPStatusCode()
	code := cmp.Or(errorCode(err), http.StatusText(status))
	home := plain(response.Response.Header.Get("X-Amz-Bucket-Region"))
	known, isKnown := cures[code]
	switch {
	case home != "" && home != region && (status == http.StatusMovedPermanently || status == http.StatusBadRequest):
		return explained{fmt.Sprintf("the bucket is in the region %s: add region=%[1]s to the URL", home), fs.ErrPermission}
	case isKnown:
		return explained{fmt.Sprintf("%s (%s): %s", known.cause, code, known.advice), known.kind}
	case strings.HasPrefix(code, "KMS."):
		return explained{fmt.Sprintf("the bucket's KMS key cannot be used (%s): check its state and its policy", code), nil}
	case status == http.StatusRequestedRangeNotSatisfiable:
		return errCutShort
	case status == http.StatusNotFound && (operation.OperationName == "GetObject" || operation.OperationName == "DeleteObject"):
		return errMissing
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		needed := permissions[operation.OperationName]
		return explained{fmt.Sprintf("%s (%s): check that the AWS credentials allow %s, and the use of any KMS key", denied, code, needed), fs.ErrPermission}
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests:
		return explained{fmt.Sprintf("the server has failed (%d %s): try again later", status, code), nil}
	case status < http.StatusMultipleChoices:
		return explained{"the answer broke off, or is not S3's: check the endpoint and the network", nil}
	}
	return explained{fmt.Sprintf("the server answers %d %s: check the endpoint and the region", status, code), nil}
}

// refusesCredentials reports whether newer credentials might cure err.
func refusesCredentials(err error) bool {
	switch errorCode(err) {
	case "ExpiredToken", "TokenRefreshRequired", "InvalidToken", "InvalidTokenId", "InvalidAccessKeyId", "SignatureDoesNotMatch", "AccessDenied":
		return true
	}
	return false
}

// innermostOperation finds the request that failed. One may need another first, for credentials or a session.
func innermostOperation(err error) (innermost *smithy.OperationError) {
	for {
		operation, found := errors.AsType[*smithy.OperationError](err)
		if !found {
			return innermost
		}
		innermost, err = operation, operation.Err
	}
}

func errorCode(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return plain(api.ErrorCode())
	}
	return ""
}

var plainStart = regexp.MustCompile(`^[\w. -]{0,100}`)

// plain cuts a server's text down to what is safe in a terminal.
func plain(text string) string { return plainStart.FindString(text) }
