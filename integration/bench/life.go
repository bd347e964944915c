//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"slices"
)

// measureLife measures stores in use: after a removal, with casts and other containers, and at the end of a chain.
func measureLife(b *bench) []*table {
	return []*table{measureRemoval(b), measureCopies(b), measureChains(b)}
}

const inUse, fresh = "after rm and gc", "in a fresh store"

func measureRemoval(b *bench) *table {
	const pair, steps = "bert-base-cased, added after bert-base-NER", "the last three bf16 checkpoints"
	t := newTable("stored, % of what is kept")
	b.keepLast(t, pair, 1, b.berts())
	b.keepLast(t, steps, 3, b.checkpoints("bf16"))
	return t
}

// keepLast adds models one by one, and each time removes all but the last few.
func (b *bench) keepLast(t *table, row string, few int, models []string) {
	store := b.newDir()
	for i, model := range models {
		run(b.onStore(store, "add", model, filepath.Base(model)))
		if i >= few {
			run(b.onStore(store, "rm", filepath.Base(models[i-few])))
			run(b.onStore(store, "gc"))
		}
	}
	kept := models[len(models)-few:]
	t.add(row, inUse, 100*sizeOf(store)/sizeOfAll(kept))
	t.add(row, fresh, 100*sizeOf(b.fill(b.ours(), kept...))/sizeOfAll(kept))
}

// derived returns the first model of the real pair in another type or container.
func (b *bench) derived(form string) string {
	return filepath.Join(b.cached("derived", func(dir string) { run(b.python("derive.py", b.realPair()[0], dir)) }), form)
}

func measureCopies(b *bench) *table {
	const original, held = "f32 safetensors", "when the f32 safetensors is held"
	t, base := newTable("stored, % of the file"), b.fill(b.ours(), b.realPair()[0])
	t.add(original, alone, 100*sizeOf(base)/sizeOf(b.realPair()[0]))
	add := func(row, form string) {
		model, store := b.derived(form), b.newDir()
		t.add(row, alone, 100*sizeOf(b.fill(b.ours(), model))/sizeOf(model))
		run(b.command("cp", "-aT", base, store))
		run(b.onStore(store, "add", model, form))
		t.add(row, held, 100*(sizeOf(store)-sizeOf(base))/sizeOf(model))
	}
	add("bf16 cast", "bf16")
	add("f16 cast", "f16")
	add("Flax msgpack", "flax")
	add("Keras HDF5", "keras")
	add("tar", "tar")
	return t
}

func measureChains(b *bench) *table {
	const first, slowest = "self-contained", "slowest delta of it"
	t := newTable("cold read, MB/s")
	for _, kind := range []string{"bf16", "f32"} {
		row, speeds := "run, "+kind, b.coldSpeeds(b.checkpoints(kind)...)
		t.add(row, first, speeds[0])
		t.add(row, slowest, slices.Min(speeds[1:]))
	}
	for _, form := range []string{"bf16", "f16"} {
		t.add(form+" cast", first, b.coldSpeeds(b.derived(form))[0])
		t.add(form+" cast", slowest, b.coldSpeeds(b.realPair()[0], b.derived(form))[1])
	}
	return t
}

// coldSpeeds puts models in one store, and returns how fast each is read from it.
func (b *bench) coldSpeeds(models ...string) (speeds []float64) {
	store, t := b.fill(b.ours(), models...), newTable("")
	// A read takes a tenth of a second, and the slowest of nine noisy medians would be too low.
	for range 5 * b.runs {
		for i, model := range models {
			b.cold(subject{keeper: b.ours(), repository: store, model: model}, func(path string, _ *mount) {
				seconds, _ := b.probe(root, "read", path)
				t.add(fmt.Sprint(i), coldRead, sizeOf(model)/megabyte/seconds)
			})
		}
	}
	for _, row := range t.rows {
		speeds = append(speeds, t.at(row, coldRead))
	}
	return speeds
}
