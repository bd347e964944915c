package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
)

// s3Bucket keeps each object under the key prefix+name, with nothing escaped.
type s3Bucket struct {
	client       *s3.Client
	name, prefix string
}

func openS3(ctx context.Context, location *url.URL) (*Bucket, error) {
	parameters, err := parseParameters(location.Query())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	config, err := parameters.loadConfig(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	prefix := strings.TrimPrefix(strings.Trim(location.Path, "/")+"/", "/")
	if strings.Contains(prefix, "../") || strings.Contains(prefix, "//") || strings.ContainsFunc(prefix, unicode.IsControl) {
		return nil, fmt.Errorf(`%q cannot be a prefix: it has "../", "//" or a control character`, prefix)
	}
	bucket := &s3Bucket{name: location.Host, prefix: prefix}
	bucket.client = s3.NewFromConfig(config, parameters.address, func(o *s3.Options) {
		// The store retries, and checks all that it reads.
		o.Retryer = aws.NopRetryer{}
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.Logger = logging.Nop{}
	})
	// Stores find their mirror of a remote by this name, so its form cannot change.
	name := strings.TrimSuffix("s3://"+location.Host+"/"+prefix, "/")
	if endpoint := aws.ToString(bucket.client.Options().BaseEndpoint); endpoint != "" {
		server, err := url.Parse(endpoint)
		if err != nil || server.Scheme != "http" && server.Scheme != "https" || server.User != nil {
			return nil, errors.New("an endpoint is http://HOST:PORT or https://HOST, with no credentials in it")
		}
		name += "?endpoint=" + endpoint
	}
	return &Bucket{bucket, name}, nil
}

// address says where requests go. Servers other than AWS's seldom have a
// region, or a host name for each bucket.
func (p parameters) address(o *s3.Options) {
	if p.endpoint != "" {
		o.BaseEndpoint = &p.endpoint
	}
	otherServer := aws.ToString(o.BaseEndpoint) != ""
	o.UsePathStyle = p.pathStyle == "true" || otherServer && p.pathStyle != "false"
	o.Region = cmp.Or(o.Region, "us-east-1")
}

func (b *s3Bucket) list(ctx context.Context, prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	input := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: aws.String(b.prefix + prefix), MaxKeys: aws.Int32(1000)}
	err := watched(ctx, func(ctx context.Context, alive func()) error {
		for ; ; alive() {
			page, err := b.client.ListObjectsV2(ctx, input)
			if err != nil {
				return err
			}
			for _, object := range page.Contents {
				sizes[strings.TrimPrefix(aws.ToString(object.Key), b.prefix)] = aws.ToInt64(object.Size)
			}
			if aws.ToString(page.NextContinuationToken) == "" {
				return nil
			}
			input.ContinuationToken = page.NextContinuationToken
		}
	})
	return sizes, explain(err)
}

func (b *s3Bucket) read(ctx context.Context, name string, p []byte, offset int64) error {
	end := offset + int64(len(p))
	span := fmt.Sprintf("bytes=%d-%d", offset, max(offset, end-1)) // a range cannot be empty
	return explain(watched(ctx, func(ctx context.Context, alive func()) error {
		object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: aws.String(b.prefix + name), Range: &span})
		if err != nil {
			return err
		}
		defer object.Body.Close()
		if wholeSize(object) < end {
			return errCutShort
		}
		for rest := p; len(rest) > 0; alive() {
			n, err := object.Body.Read(rest)
			rest = rest[n:]
			if len(rest) > 0 && errors.Is(err, io.EOF) {
				return io.ErrUnexpectedEOF
			}
			if len(rest) > 0 && err != nil {
				return err
			}
		}
		return nil
	}))
}

// wholeSize is the size of the object of which a part has come.
func wholeSize(part *s3.GetObjectOutput) int64 {
	_, total, _ := strings.Cut(aws.ToString(part.ContentRange), "/")
	size, err := strconv.ParseInt(total, 10, 64)
	if err != nil {
		return aws.ToInt64(part.ContentLength)
	}
	return size
}

// write makes one request, as an interrupted upload in parts would leave them behind.
func (b *s3Bucket) write(ctx context.Context, name string, data []byte) error {
	const slowest = 50_000 // bytes a second
	limit := 30*time.Second + time.Duration(len(data)/slowest)*time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer for %v", limit))
	defer cancel()
	_, err := b.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket: &b.name, Key: aws.String(b.prefix + name), Body: bytes.NewReader(data), ContentType: aws.String("application/octet-stream"),
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return explain(err)
}
