package remotetest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

const (
	// PacksPerModel makes a model of 1.6 GB.
	PacksPerModel = 100
	// chunksPerPack is for bf16 weights, stored at 0.7 MB a chunk.
	chunksPerPack = 23
	spansPerModel = 200
	// merges is how often a remote is merged while it fills.
	merges = 10
)

// Fill makes a remote with the tables and records of so many packs, merged as pushes
// would. The packs themselves have one byte an object, so its models can be listed but not read.
func (b Bucket) Fill(ctx context.Context, packs int) error {
	idx, err := state.InMemory(b)
	if err != nil {
		return err
	}
	random, models := rand.NewChaCha8([32]byte{}), packs/PacksPerModel
	for i := range models {
		if err := b.addModel(ctx, idx, fmt.Sprintf("simulated/model-%d", i), random); err != nil {
			return err
		}
		if (models-1-i)%max(1, models/merges) == 0 {
			if err := merge(ctx, idx); err != nil {
				return err
			}
		}
	}
	return nil
}

func merge(ctx context.Context, idx *state.Index) error {
	found, err := idx.Sync(ctx)
	if err != nil {
		return err
	}
	return idx.Merge(ctx, found, nil)
}

func (b Bucket) addModel(ctx context.Context, idx *state.Index, name string, random *rand.ChaCha8) error {
	newID := func() (id object.ID) {
		_, _ = random.Read(id[:]) // it cannot fail
		return id
	}
	version := journal.Version{Counter: 1, Snapshot: newID(), Layout: newID(), Time: time.Now().Unix()}
	record := &wire.Record{Names: []wire.Name{{Name: name, Versions: []journal.Version{version}}}}
	for i := range PacksPerModel {
		built, kind, objects := pack.NewBuilder(nil), object.KindChunk, chunksPerPack
		if i == 0 {
			kind, objects = object.KindSpan, spansPerModel
		}
		for range objects {
			built.Add(pack.Header{Key: object.Key{Kind: kind, ID: newID()}}, []byte{0})
		}
		if err := errors.Join(b.Write(ctx, built.Name.Path(), built.Data), b.Write(ctx, wire.TableOf(built.Name), built.Table)); err != nil {
			return err
		}
		record.Claimed = append(record.Claimed, built.Name)
	}
	_, _, err := idx.Publish(ctx, record)
	return err
}
