package remote

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// s3Bucket keeps each object under the key prefix+name, with nothing escaped.
type s3Bucket struct {
	client         *s3.Client
	credentials    *credentials
	name, prefix   string
	url            string
	sendsChecksums bool
}

func (b *s3Bucket) String() string { return b.url }

func openS3(ctx context.Context, location *url.URL, variables environment) (*Bucket, error) {
	defer variables.apply()()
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
	reload := func(ctx context.Context) (aws.Config, error) {
		defer variables.apply()()
		return parameters.loadConfig(ctx)
	}
	bucket := &s3Bucket{name: location.Host, prefix: prefix, credentials: newCredentials(config, reload)}
	bucket.client = s3.NewFromConfig(config, parameters.address, adaptClient, func(o *s3.Options) {
		if !parameters.anonymous {
			o.Credentials = bucket.credentials
		}
	})
	bucket.sendsChecksums = config.RequestChecksumCalculation != aws.RequestChecksumCalculationWhenRequired
	// Stores find their index of a remote by this name, so its form cannot change.
	bucket.url = strings.TrimSuffix("s3://"+location.Host+"/"+prefix, "/")
	if endpoint := aws.ToString(bucket.client.Options().BaseEndpoint); endpoint != "" {
		server, err := url.Parse(endpoint)
		if err != nil || server.Scheme != "http" && server.Scheme != "https" || server.User != nil {
			return nil, errors.New("an endpoint is http://HOST:PORT or https://HOST, with no credentials in it")
		}
		bucket.url += "?endpoint=" + endpoint
	}
	return &Bucket{bucket}, nil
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

// isDirectoryBucket goes by the endings that AWS reserves for such buckets and their access points.
func (b *s3Bucket) isDirectoryBucket() bool {
	return strings.HasSuffix(b.name, "--x-s3") || strings.HasSuffix(b.name, "--xa-s3")
}

// request runs send until it stalls. If the credentials are at fault, it reads them again, as they may have been renewed.
func (b *s3Bucket) request(ctx context.Context, stallLimit time.Duration, send func(context.Context) error) error {
	used := b.credentials.current.Load()
	err := watched(ctx, stallLimit, send)
	if _, missing := errors.AsType[noCredentials](err); missing {
		b.credentials.reload(ctx, used) // for the store's next try
	} else if refusesCredentials(err) && b.credentials.reload(ctx, used) {
		err = watched(ctx, stallLimit, send)
	}
	return explain(err, b.client.Options().Region)
}

func (b *s3Bucket) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	return b.get(ctx, name, offset, offset+int64(len(p)), func(body io.Reader) error {
		_, err := io.ReadFull(body, p)
		return err
	})
}

func (b *s3Bucket) Stream(ctx context.Context, name string, offset, size, step int64, use func(part []byte) error) error {
	return b.get(ctx, name, offset, offset+size, func(body io.Reader) error { return inParts(body, size, step, use) })
}

func (b *s3Bucket) get(ctx context.Context, name string, offset, end int64, read func(body io.Reader) error) error {
	span := fmt.Sprintf("bytes=%d-%d", offset, max(offset, end-1)) // a range cannot be empty
	return b.request(ctx, stallLimit, func(ctx context.Context) error {
		object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: aws.String(b.prefix + name), Range: &span})
		if err != nil {
			return err
		}
		defer object.Body.Close()
		if wholeSize(object) < end {
			return errCutShort
		}
		return read(object.Body)
	})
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

// Size reads a byte, as the answer to a HEAD would not say why it has failed.
func (b *s3Bucket) Size(ctx context.Context, name string) (size int64, err error) {
	err = b.request(ctx, stallLimit, func(ctx context.Context) error {
		object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: aws.String(b.prefix + name), Range: aws.String("bytes=0-0")})
		if err != nil {
			return err
		}
		size = wholeSize(object)
		return object.Body.Close()
	})
	return size, err
}

func (b *s3Bucket) Write(ctx context.Context, name string, data []byte) error {
	return b.Upload(ctx, name, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
}

// Upload makes one request, as an interrupted upload in parts would leave them behind.
func (b *s3Bucket) Upload(ctx context.Context, name string, data *io.SectionReader) error {
	input := &s3.PutObjectInput{Bucket: &b.name, Key: aws.String(b.prefix + name), ContentType: aws.String("application/octet-stream")}
	if b.sendsChecksums {
		if err := b.addChecksum(input, io.NewSectionReader(data, 0, data.Size())); err != nil {
			return err
		}
	}
	return b.request(ctx, uploadStallLimit(data.Size()), func(ctx context.Context) error {
		input.Body = io.NewSectionReader(data, 0, data.Size())
		_, err := b.client.PutObject(ctx, input)
		return err
	})
}

// addChecksum puts the checksum in a header. Over HTTPS the SDK would send it
// after the body, in a framing that MinIO and GCS refuse.
func (b *s3Bucket) addChecksum(input *s3.PutObjectInput, data io.Reader) error {
	// CRC32 is far cheaper, but some hosted services know only MD5. Directory buckets refuse MD5.
	sum, header := hash.Hash(crc32.NewIEEE()), &input.ChecksumCRC32
	if strings.HasPrefix(aws.ToString(b.client.Options().BaseEndpoint), "https:") && !b.isDirectoryBucket() {
		sum, header = md5.New(), &input.ContentMD5
	}
	_, err := io.Copy(sum, data)
	*header = aws.String(base64.StdEncoding.EncodeToString(sum.Sum(nil)))
	return err
}

func (b *s3Bucket) Delete(ctx context.Context, name string) error {
	err := b.request(ctx, stallLimit, func(ctx context.Context) error {
		_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: aws.String(b.prefix + name)})
		return err
	})
	if errors.Is(err, errMissing) { // AWS does not mind, but GCS does
		return nil
	}
	return err
}
