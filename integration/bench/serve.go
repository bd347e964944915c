//go:build linux

package main

import (
	"errors"
	"regexp"
	"strconv"
)

var clientsLine = regexp.MustCompile(`BenchmarkClients/(\w+)/(\d+)\S*\s.*\s([\d.]+) MB/s\s.*\s([\d.]+) peak-RSS-MiB`)

// measureServe reports the Go benchmark that lies beside the server's tests.
func measureServe(b *bench) []*table {
	output := must(b.command("go", "test", "./integration/serve", "-run", "^$", "-bench", "Clients", "-benchtime", "3x").Output())
	t := newTable("model and clients")
	for _, match := range clientsLine.FindAllStringSubmatch(string(output), -1) {
		row := match[1] + ", " + match[2]
		t.add(row, "MB/s", must(strconv.ParseFloat(match[3], 64)))
		t.add(row, peakColumn, must(strconv.ParseFloat(match[4], 64)))
	}
	if len(t.rows) == 0 {
		check(errors.New("the benchmark of serve gave no figures: " + string(output)))
	}
	return []*table{t}
}
