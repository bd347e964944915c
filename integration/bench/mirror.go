//go:build linux

package main

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// measureMirror fetches one file from a Hub on loopback: directly, through an empty mirror, and with add.
func measureMirror(b *bench) []*table {
	const tensors, tensorSize, clients = 5, 100 * megabyte, 32
	model, program := b.newDir(), filepath.Join(b.newDir(), "hub")
	file, hash := must(os.Create(filepath.Join(model, weightsFile))), crc32.NewIEEE()
	both := io.MultiWriter(file, hash)
	must(both.Write(safetensorsHeader(slices.Repeat([]int64{tensorSize}, tensors))))
	for range int(tensors * tensorSize / megabyte) {
		must(both.Write(appendWeights(nil, megabyte)))
	}
	check(file.Close())
	evict(model)
	run(b.build(program, "tensorfs/integration/internal/hubtest/serve"))
	size, sum := sizeOf(model)/megabyte, hash.Sum32()

	one, many := newTable("upstream's link"), newTable(fmt.Sprint(clients, " clients at once"))
	for _, link := range []struct{ label, rate string }{{"1 Gbit/s", "125"}, {"5 Gbit/s", "625"}, {"no limit", "0"}} {
		startHub := func() *listener { return listen(b.command(program, "-rate", link.rate, "org/model", model)) }
		hub := startHub()
		for range b.runs {
			direct := size / fetchAtOnce(hub.url, sum, 1)
			seconds, _ := b.throughMirror(hub.url, sum, 1)
			one.add(link.label, "direct, MB/s", direct)
			one.add(link.label, "through the mirror, MB/s", size/seconds)
			one.add(link.label, "ratio", size/seconds/direct)
			store := b.newDir()
			add := b.onStore(store, "add", "hf://org/model")
			add.Env = append(os.Environ(), "HF_ENDPOINT="+hub.url, "HF_TOKEN=none")
			run(b.child("touch"))
			one.add(link.label, "add hf://, MB/s", size/run(add).seconds)
			check(os.RemoveAll(store))
		}
		hub.end()
		for range b.runs {
			hub := startHub()
			seconds, peak := b.throughMirror(hub.url, sum, clients)
			many.add(link.label, "MB/s in all", clients*size/seconds)
			many.add(link.label, "upstream downloads", float64(strings.Count(hub.end(), weightsFile)))
			many.add(link.label, peakColumn, peak)
		}
	}
	return []*table{one, many}
}

// listener is a server whose first line has its URL.
type listener struct {
	command *exec.Cmd
	url     string
	input   io.Closer
	output  *bufio.Reader
}

func listen(command *exec.Cmd) *listener {
	l := &listener{command: command, input: must(command.StdinPipe()), output: bufio.NewReader(must(command.StdoutPipe()))}
	command.Stderr = os.Stderr
	check(command.Start())
	l.url = regexp.MustCompile(`http://[\d.:]+`).FindString(must(l.output.ReadString('\n')))
	return l
}

// end closes the server's input, and returns the rest of its output.
func (l *listener) end() string {
	check(l.input.Close())
	rest := must(io.ReadAll(l.output))
	check(l.command.Wait())
	return string(rest)
}

// throughMirror returns the time until all clients have the file, and the mirror's peak memory in MiB until it has stored it.
func (b *bench) throughMirror(upstream string, sum uint32, clients int) (seconds, peak float64) {
	store := b.newDir()
	defer os.RemoveAll(store)
	command := b.onStore(store, "serve", "--listen", "127.0.0.1:0", "--upstream", upstream)
	command.Env = append(os.Environ(), "HF_TOKEN=")
	mirror := listen(command)
	run(b.child("touch"))
	seconds = fetchAtOnce(mirror.url, sum, clients)
	check(command.Process.Signal(syscall.SIGTERM))
	mirror.end()
	run(b.onStore(store, "log", "org/model"))
	return seconds, costOf(command).peakMiB
}

func fetchAtOnce(url string, sum uint32, clients int) (seconds float64) {
	var group errgroup.Group
	start := time.Now()
	for range clients {
		group.Go(func() error {
			response, err := http.Get(url + "/org/model/resolve/main/" + weightsFile)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			hash := crc32.NewIEEE()
			if _, err = io.Copy(hash, response.Body); err == nil && hash.Sum32() != sum {
				err = fmt.Errorf("%s has sent other bytes (%s)", url, response.Status)
			}
			return err
		})
	}
	check(group.Wait())
	return time.Since(start).Seconds()
}
