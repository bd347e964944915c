package remote

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// Address works out an S3 bucket's URL from its client's settings. It makes no request.
func (b *Bucket) Address(ctx context.Context) (string, error) {
	bucket := b.backend.(*s3Bucket)
	o := bucket.client.Options()
	endpoint, err := o.EndpointResolverV2.ResolveEndpoint(ctx, s3.EndpointParameters{
		Bucket: &bucket.name, Region: &o.Region, Endpoint: o.BaseEndpoint, ForcePathStyle: &o.UsePathStyle,
		UseFIPS:      aws.Bool(o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
		UseDualStack: aws.Bool(o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
	})
	return endpoint.URI.String(), err
}

// SendThrough gives an S3 bucket's requests to client, which can answer them in fake time.
func (b *Bucket) SendThrough(client s3.HTTPClient) {
	bucket := b.backend.(*s3Bucket)
	bucket.client = s3.New(bucket.client.Options(), func(o *s3.Options) { o.HTTPClient = httpClient{client} })
}

// List returns the size of each object whose name starts with prefix.
func (b *Bucket) List(ctx context.Context, prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	err := b.Scan(ctx, prefix, func(name string, size int64, _ time.Time) { sizes[name] = size })
	return sizes, err
}
