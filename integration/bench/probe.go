//go:build linux

package main

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	pageSize    = 4096
	randomReads = 300
	readers     = 8
)

// A pattern reads a file, and returns a checksum of a little of each block that it read.
type pattern func(file *os.File, size int64) uint32

var patterns = map[string]pattern{
	"read": func(file *os.File, size int64) uint32 { return must(stream(io.LimitReader(file, size))) },
	"mmap": func(file *os.File, size int64) uint32 {
		return must(stream(bytes.NewReader(must(unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)))))
	},
	"header":   func(file *os.File, _ int64) uint32 { return must(stream(io.LimitReader(file, 16*pageSize))) },
	"random":   readAtRandom,
	"parallel": readInParallel,
}

// probe takes a pattern and a path, and prints the seconds from open to last byte, and the checksum.
func probe(args []string) {
	start := time.Now()
	file := must(os.Open(args[1]))
	defer file.Close()
	sum := patterns[args[0]](file, must(file.Stat()).Size())
	fmt.Println(time.Since(start).Seconds(), sum)
}

func (b *bench) probe(as account, pattern, path string) (seconds float64, sum uint32) {
	must(fmt.Sscan(run(as.runs(b.child("probe", pattern, path))).output, &seconds, &sum))
	return seconds, sum
}

func stream(r io.Reader) (sum uint32, err error) {
	block := make([]byte, mebibyte)
	for {
		n, err := io.ReadFull(r, block)
		sum = crc32.Update(sum, crc32.IEEETable, block[max(0, n-pageSize):n])
		if err == io.EOF || err == io.ErrUnexpectedEOF {
			return sum, nil
		} else if err != nil {
			return 0, err
		}
	}
}

func readAtRandom(file *os.File, size int64) (sum uint32) {
	random, page := rand.New(rand.NewPCG(1, 1)), make([]byte, pageSize)
	for range randomReads {
		must(file.ReadAt(page, random.Int64N(size/pageSize)*pageSize))
		sum = crc32.Update(sum, crc32.IEEETable, page)
	}
	return sum
}

// readInParallel gives each reader its own descriptor and share of the file, as ranks that load one checkpoint have.
func readInParallel(file *os.File, size int64) (sum uint32) {
	var group errgroup.Group
	var sums [readers]uint32
	share := size/readers + 1
	for i := range sums {
		own := must(os.Open(file.Name()))
		group.Go(func() (err error) {
			defer own.Close()
			sums[i], err = stream(io.NewSectionReader(own, int64(i)*share, share))
			return err
		})
	}
	check(group.Wait())
	for _, part := range sums {
		sum ^= part
	}
	return sum
}
