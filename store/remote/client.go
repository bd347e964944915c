package remote

import (
	"context"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// adaptClient makes the SDK's client fit the store, and servers other than AWS's.
func adaptClient(o *s3.Options) {
	// The store retries. The SDK is left only the second try with which it corrects the clock.
	o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = 2
		o.Retryables = []retry.IsErrorRetryable{retry.RetryableError{}}
		o.RateLimiter = ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 0, nil })
	})
	// An upload brings its own checksum, and the store checks all that it reads.
	o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	o.Logger = logging.Nop{}
	o.HTTPClient = httpClient{o.HTTPClient}
	o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
		return stack.Finalize.Insert(middleware.FinalizeMiddlewareFunc("PlainRequest", makePlain), "Signing", middleware.Before)
	})
}

// makePlain takes out, before a request is signed, two things that GCS trips
// over: it rewrites the header before it checks the signature, and does not know the parameter.
func makePlain(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
	request := in.Request.(*smithyhttp.Request)
	request.Header.Del("Accept-Encoding")
	if query := request.URL.Query(); query.Has("x-id") {
		query.Del("x-id")
		request.URL.RawQuery = query.Encode()
	}
	return next.HandleFinalize(ctx, in)
}

// httpClient sends a signed request, and reports its progress in both directions.
type httpClient struct{ next s3.HTTPClient }

func (c httpClient) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set("Accept-Encoding", "identity") // or net/http would ask for gzip
	if request.ContentLength > 0 {
		request.Body = watchBody(request.Context(), request.Body)
	}
	response, err := c.next.Do(request)
	if err != nil {
		return nil, err
	}
	response.Body = watchBody(request.Context(), response.Body)
	return response, nil
}
