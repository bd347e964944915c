package remote

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// explain turns the client's chain of errors into a cause and a cure.
func explain(err error) error {
	operation, ours := errors.AsType[*smithy.OperationError](err)
	if !ours {
		return err
	}
	if strings.HasPrefix(operation.Err.Error(), "get identity") { // the client has no type for it
		return explained{"found no usable AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE", nil}
	}
	if request, failed := errors.AsType[*url.Error](err); failed {
		return explained{fmt.Sprintf("cannot reach the server (%v): check the endpoint and the network", request.Err), nil}
	}
	response, answered := errors.AsType[*smithyhttp.ResponseError](err)
	if !answered {
		return operation.Err
	}
	status := response.HTTPStatusCode()
	code := http.StatusText(status)
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		code = api.ErrorCode()
	}
	switch {
	case code == "NoSuchBucket":
		return explained{"there is no such bucket: check its name, or create it", fs.ErrNotExist}
	case status == http.StatusRequestedRangeNotSatisfiable:
		return errCutShort
	case status == http.StatusNotFound && operation.OperationName == "GetObject":
		return errMissing
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return explained{fmt.Sprintf("access is denied (%.100s): check the AWS credentials and what they may do", code), fs.ErrPermission}
	case status >= http.StatusInternalServerError:
		return explained{fmt.Sprintf("the server has failed (%d %.100s): try again later", status, code), nil}
	}
	return explained{fmt.Sprintf("the server answers %d %.100s: check the endpoint and the region", status, code), nil}
}
