package daemon

import (
	"context"
	"fmt"
	"sync"
	"time"

	"tensorfs/store/remote"
)

// inheritedRemote is opened when it is first used. Its configuration may have
// changed since the mount was made, and that must fail only what needs the server.
type inheritedRemote struct {
	order  Order
	mu     sync.Mutex
	bucket *remote.Bucket
}

func (r *inheritedRemote) String() string { return r.order.RemoteName }

func (r *inheritedRemote) use(ctx context.Context, request func(*remote.Bucket) error) error {
	bucket, err := r.open(ctx)
	if err != nil {
		return err
	}
	return request(bucket)
}

func (r *inheritedRemote) open(ctx context.Context) (*remote.Bucket, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bucket != nil {
		return r.bucket, nil
	}
	bucket, err := remote.OpenWith(ctx, r.order.Remote, r.order.Environment)
	if err != nil {
		return nil, err
	}
	if bucket.String() != r.order.RemoteName {
		return nil, fmt.Errorf("%s now leads to %s: change the AWS configuration back, or mount it again", r.order.RemoteName, bucket)
	}
	r.bucket = bucket
	return bucket, nil
}

func (r *inheritedRemote) Scan(ctx context.Context, prefix string, visit func(name string, size int64, modified time.Time)) error {
	return r.use(ctx, func(b *remote.Bucket) error { return b.Scan(ctx, prefix, visit) })
}

func (r *inheritedRemote) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	return r.use(ctx, func(b *remote.Bucket) error { return b.ReadAt(ctx, name, p, offset) })
}

func (r *inheritedRemote) Write(ctx context.Context, name string, data []byte) error {
	return r.use(ctx, func(b *remote.Bucket) error { return b.Write(ctx, name, data) })
}

func (r *inheritedRemote) Delete(ctx context.Context, name string) error {
	return r.use(ctx, func(b *remote.Bucket) error { return b.Delete(ctx, name) })
}
