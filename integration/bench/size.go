//go:build linux

package main

import (
	"fmt"
	"log"
	"os"
	"slices"
)

const (
	familyColumn = "family"
	bf16Column   = "run, bf16"
)

func measureSize(b *bench) []*table {
	sets := []struct {
		name   string
		models []string
	}{
		{familyColumn, []string{b.family("base"), b.family("resharded"), b.family("tvm"), b.family("partial"), b.family("tuned")}},
		{"real pair", b.realPair()},
		{bf16Column, b.checkpoints("bf16")},
		{"run, f32", b.checkpoints("f32")},
		{"run with optimizer", b.checkpoints("adam")},
	}
	shares, originals := newTable("stored, % of plain files"), newTable("MB")
	for _, set := range sets {
		total := sizeOfAll(set.models)
		originals.add("plain files", set.name, total/megabyte)
		for _, k := range slices.Concat(b.versions(), b.unlessComparing(b.restic(), b.borg(), b.borgWith("borg, zstd", "zstd"), b.casync())) {
			repository := b.fill(k, set.models...)
			shares.add(k.name, set.name, 100*sizeOf(repository)/total)
			check(os.RemoveAll(repository))
			log.Printf("%s, %s: %s%%", set.name, k.name, figure(shares.at(k.name, set.name)))
		}
		if b.comparing {
			continue
		}
		var alone, deltas, chained float64
		must(fmt.Sscan(run(b.python("zipnn_size.py", set.models...)).output, &alone, &deltas, &chained))
		shares.add("ZipNN", set.name, 100*alone/total)
		shares.add("ZipNN, given bases", set.name, 100*deltas/total)
		shares.add("ZipNN, chained", set.name, 100*chained/total)
	}
	return []*table{shares, originals}
}
