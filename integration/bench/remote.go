//go:build linux

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// s3Server is what integration/interop/seaweedfs.py reports.
type s3Server struct {
	// URL is a remote for tensorfs, and Path the same place for the program Rclone.
	URL, Path, Rclone string
	Environment       []string
}

func (b *bench) startS3() (server s3Server, stop func()) {
	// Not b.command: a kill would leave the server behind. It ends with its input.
	script := exec.Command("python", filepath.Join("integration", "interop", "seaweedfs.py"), b.newDir())
	script.Stderr = os.Stderr
	input, output := must(script.StdinPipe()), must(script.StdoutPipe())
	check(script.Start())
	check(json.NewDecoder(output).Decode(&server))
	return server, func() {
		_ = input.Close()
		_ = script.Wait() // the measurement is over
	}
}

func measureRemote(b *bench) []*table {
	const speed, cpu, peak = "stored MB/s", "CPU s/GB", "peak RSS, MiB"
	server, stop := b.startS3()
	defer stop()
	source, t := b.newDir(), newTable("transfer")
	// Models that share nothing, so that the time to start counts for little.
	for i := range 4 {
		dir := b.newDir()
		for shard := range 32 { // small ones, as a child's peak RSS starts at ours
			const size = 8 * mebibyte
			check(os.WriteFile(filepath.Join(dir, strconv.Itoa(shard)+".safetensors"), appendWeights(safetensorsHeader([]int64{size}), size), 0o644))
		}
		run(b.onStore(source, "add", dir, strconv.Itoa(i)))
		check(os.RemoveAll(dir))
	}
	size := sizeOf(filepath.Join(source, "packs"))
	measure := func(row string, command *exec.Cmd) {
		command.Env = append(os.Environ(), server.Environment...)
		c := run(command)
		t.add(row, speed, size/megabyte/c.seconds)
		t.add(row, cpu, c.cpuSeconds/size*1e9)
		t.add(row, peak, c.peakMiB)
	}
	measure("push", b.onStore(source, "push", server.URL))
	for range b.runs {
		pulled, copied := b.newDir(), b.newDir()
		measure("pull", b.onStore(pulled, "pull", server.URL))
		measure("rclone copy", b.command(server.Rclone, "copy", server.Path, copied))
		evict(copied) // or its writes would slow the next pull
		check(os.RemoveAll(pulled))
		check(os.RemoveAll(copied))
	}
	return []*table{t}
}
