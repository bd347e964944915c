package gc

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/maintain/rebase"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/pipeline"
)

// One commit has the new copies for about this many stored bytes, or this many chunks.
const groupSize, groupChunks = 2 * pack.TargetSize, 1 << 15

// minRound is how much a round of re-encoding may write, in any store, before the old copies are freed.
const minRound = 256 << 20

// roundBudget bounds the spare room that gc needs, and also how often it walks the store.
func (c *collector) roundBudget() int64 { return max(minRound, c.liveBytes/32) }

// reencode does one round. It gives copies better sources, or else re-encodes deltas whose
// bases no file needs, or else corrects the depths that this has lowered. It returns the bytes committed.
func (c *collector) reencode(ctx context.Context) (written int64, err error) {
	if len(c.live.broken) > 0 {
		return 0, nil
	}
	// On a full disk, what frees a base matters more.
	if written, err = c.deriveCopies(ctx); written > 0 || err != nil && !disk.IsFull(err) {
		return written, err
	}
	if written, err = c.rebaseClusters(ctx); written > 0 || err != nil || c.isReclaim { // depths free nothing
		return written, err
	}
	return c.correctDepths(ctx)
}

// eachGroup passes the clusters that are not known to be best as they are, a group at a time.
func (c *collector) eachGroup(use func([]rebase.Cluster) (more bool, err error)) error {
	var group []rebase.Cluster
	var size int64
	var chunks int
	for cluster, err := range rebase.Clusters(c.repo.Indexed, c.live.Walk) {
		if err != nil {
			return err
		}
		if c.isReclaim && !c.paysToReencode(cluster) {
			continue
		}
		id := cluster.ID()
		if known, err := c.repo.Indexed.Memo(id); err != nil {
			return err
		} else if known != nil || c.unimprovable[id] {
			continue
		}
		group = append(group, cluster)
		size, chunks = size+cluster.Size(), chunks+len(cluster.Dead)+len(cluster.Orphans)
		if size < groupSize && chunks < groupChunks {
			continue
		}
		if more, err := use(group); !more || err != nil {
			return err
		}
		group, size, chunks = nil, 0, 0
	}
	if len(group) == 0 {
		return nil
	}
	_, err := use(group)
	return err
}

func (c *collector) rebaseClusters(ctx context.Context) (written int64, err error) {
	err = c.eachGroup(func(group []rebase.Cluster) (bool, error) {
		size, err := c.inBatch(nil, func(b *batch.Batch) error {
			_, err := c.reencodeAll(ctx, group, func(header pack.Header, encoded []byte) error {
				if err := b.Write(header, encoded); err != nil {
					return err
				}
				return b.Reader().CheckBytes(header.Key) // the original is about to go
			})
			return err
		})
		written += size
		return written < c.roundBudget(), err
	})
	return written, err
}

// inBatch commits what fill writes, and returns its size with parity. The
// record lists the replaced packs, whose live objects fill has copied.
func (c *collector) inBatch(replaced []pack.Name, fill func(*batch.Batch) error) (int64, error) {
	b, err := batch.BeginLocked(c.repo)
	if err != nil {
		return 0, err
	}
	defer b.Close()
	if err := fill(b); err != nil {
		return 0, err
	}
	return c.commit(b, func(record *journal.Record) { record.Replaced = replaced })
}

// commit returns the size of what b has written, with parity.
func (c *collector) commit(b *batch.Batch, describe func(*journal.Record)) (int64, error) {
	if err := b.Commit(func(record *journal.Record) error {
		describe(record)
		return nil
	}); err != nil {
		return 0, err
	}
	size := b.Stored.Load() + b.ParityBytes()
	c.result.Freed -= size
	return size, nil
}

// reencodeAll returns the clusters that it has done. It leaves those that are damaged or would grow.
func (c *collector) reencodeAll(ctx context.Context, clusters []rebase.Cluster, put rebase.Put) (done []rebase.Cluster, err error) {
	var mu sync.Mutex
	var bestAsTheyAre []object.ID
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(min(runtime.GOMAXPROCS(0), 6))
	for _, cluster := range clusters {
		workers.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			var putErr error
			err := cluster.Reencode(c.repo.Reader(), func(header pack.Header, encoded []byte) error {
				putErr = put(header, encoded)
				return putErr
			})
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				done = append(done, cluster)
				c.result.Reencoded += len(cluster.Orphans)
			case errors.Is(err, rebase.ErrLarger):
				bestAsTheyAre = append(bestAsTheyAre, cluster.ID())
			case putErr != nil || !chunks.IsLost(err):
				return err
			}
			if err != nil {
				c.unimprovable[cluster.ID()] = true
			}
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return nil, err
	}
	if !c.DryRun {
		_ = c.repo.Index().SetMemos(bestAsTheyAre, []byte{1}) // or the next gc finds that out again
	}
	return done, nil
}

// predictReencoding does the work without writing it, and has the walk forget what would be freed.
func (c *collector) predictReencoding(ctx context.Context) error {
	if len(c.live.broken) > 0 {
		return nil
	}
	var replaced []pack.Location
	err := c.eachGroup(func(group []rebase.Cluster) (bool, error) {
		var size atomic.Int64
		done, err := c.reencodeAll(ctx, group, func(header pack.Header, encoded []byte) error {
			size.Add(pack.Entry{Header: header}.Size() + int64(len(encoded)))
			return nil
		})
		c.result.Freed -= size.Load() + parity.Size(size.Load())
		for _, cluster := range done {
			for _, entry := range slices.AppendSeq(cluster.Orphans, maps.Values(cluster.Dead)) {
				replaced = append(replaced, entry.Location)
			}
		}
		return true, err
	})
	for _, at := range replaced {
		c.live.Forget(at)
	}
	return err
}

// correctDepths writes again the deltas that record too great a depth, which would keep later steps from using them as bases.
func (c *collector) correctDepths(ctx context.Context) (written int64, err error) {
	depths := c.live.Overstated()
	keys := slices.SortedFunc(maps.Keys(depths), func(a, b object.Key) int { return cmp.Compare(depths[a], depths[b]) })
	entries, err := rebase.InPackOrder(c.repo.Indexed, keys[:min(len(keys), groupChunks)]) // the next round does more
	if err != nil {
		return 0, err
	}
	slices.SortStableFunc(entries, func(a, b pack.Entry) int { return cmp.Compare(depths[a.Key], depths[b.Key]) })
	for len(entries) > 0 && written < c.roundBudget() {
		size, err := c.inBatch(nil, func(b *batch.Batch) error {
			queue := pipeline.New(ctx)
			for size := int64(0); len(entries) > 0 && size < groupSize; entries = entries[1:] {
				entry := entries[0]
				size += entry.Size()
				entry.Depth = depths[entry.Key]
				if copyObject(queue, b, c.repo.Reader(), entry) != nil {
					break
				}
			}
			return queue.Wait()
		})
		if written += size; chunks.IsLost(err) {
			return written, nil // verify reports it, and a depth that is too great loses nothing
		} else if err != nil {
			return written, err
		}
	}
	return written, nil
}
