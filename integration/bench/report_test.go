//go:build linux

package main

import (
	"os"
	"path/filepath"
	"testing"
)

func sampleTable() *table {
	t := newTable("MB/s")
	t.add("tensorfs"+warmed, coldRead, 1500)
	t.add(releaseName+warmed, coldRead, 3000)
	return t
}

func TestComparisonDividesByTheRelease(t *testing.T) {
	if got := againstRelease(sampleTable()).at("tensorfs"+warmed, coldRead); got != 0.5 {
		t.Errorf("the ratio is %v, want 0.5", got)
	}
}

func TestComparisonLeavesTheManualAlone(t *testing.T) {
	const page = "<!-- add -->\n<!-- end -->\n"
	b := &bench{docs: t.TempDir(), comparing: true}
	path := filepath.Join(b.docs, "performance.md")
	check(os.WriteFile(path, []byte(page), 0o644))
	b.report("add", []*table{sampleTable()})
	if got := string(must(os.ReadFile(path))); got != page {
		t.Errorf("the page became:\n%s", got)
	}
}

func TestChartShowsTheFiguresOfThePage(t *testing.T) {
	page, drawn := must(os.ReadFile("../../docs/performance.md")), must(os.ReadFile("../../docs/performance.svg"))
	if want := string(chart(string(page))); string(drawn) != want {
		t.Errorf("performance.svg should be:\n%s", want)
	}
}
