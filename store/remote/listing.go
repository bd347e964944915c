package remote

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// triesPerPage is for the later pages of a listing, which the store could only begin again.
const triesPerPage = 6

// Scan asks only for prefixes that end in a slash, as directory buckets take no others.
func (b *s3Bucket) Scan(ctx context.Context, prefix string, visit visitor) error {
	wanted := b.prefix + prefix
	dir := wanted[:strings.LastIndex(wanted, "/")+1]
	input := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &dir, MaxKeys: aws.Int32(1000)}
	if dir != wanted {
		input.Delimiter = aws.String("/") // or all that is below dir would come
	}
	for tries := 1; ; tries = triesPerPage {
		page, err := b.page(ctx, input, tries)
		if err != nil {
			return err
		}
		for _, object := range page.Contents {
			name := strings.TrimPrefix(aws.ToString(object.Key), b.prefix)
			if strings.HasPrefix(name, prefix) {
				visit(name, aws.ToInt64(object.Size), aws.ToTime(object.LastModified))
			}
		}
		for _, folder := range page.CommonPrefixes {
			key := aws.ToString(folder.Prefix)
			if !strings.HasPrefix(key, wanted) {
				continue
			}
			if err := b.Scan(ctx, strings.TrimPrefix(key, b.prefix), visit); err != nil {
				return err
			}
		}
		if aws.ToString(page.NextContinuationToken) == "" {
			return nil
		}
		input.ContinuationToken = page.NextContinuationToken
	}
}

func (b *s3Bucket) page(ctx context.Context, input *s3.ListObjectsV2Input, tries int) (page *s3.ListObjectsV2Output, err error) {
	for pause := 100 * time.Millisecond; ; pause *= 2 {
		err = b.request(ctx, stallLimit, func(ctx context.Context) (err error) {
			page, err = b.client.ListObjectsV2(ctx, input)
			return err
		})
		tries--
		if err == nil || tries == 0 || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			return page, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}
