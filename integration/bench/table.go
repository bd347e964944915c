//go:build linux

package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// A table shows the median of each cell's samples. Rows and columns come in the order of their first samples.
type table struct {
	title         string
	rows, columns []string
	samples       map[string][]float64
}

func newTable(title string) *table { return &table{title: title, samples: map[string][]float64{}} }

func cell(row, column string) string { return row + " | " + column }

func (t *table) add(row, column string, sample float64) {
	if !slices.Contains(t.rows, row) {
		t.rows = append(t.rows, row)
	}
	if !slices.Contains(t.columns, column) {
		t.columns = append(t.columns, column)
	}
	t.samples[cell(row, column)] = append(t.samples[cell(row, column)], sample)
}

func (t *table) at(row, column string) float64 { return median(t.samples[cell(row, column)]) }

func figure(x float64) string {
	switch {
	case x >= 100:
		return humanize.Comma(int64(math.Round(x)))
	case x >= 10:
		return strconv.FormatFloat(x, 'f', 1, 64)
	}
	return strconv.FormatFloat(x, 'f', 2, 64)
}

// markdown ends each table with an empty line, and leaves out those without rows.
func markdown(tables ...*table) string {
	var text strings.Builder
	line := func(cells ...string) { fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | ")) }
	for _, t := range tables {
		if len(t.rows) == 0 {
			continue
		}
		line(append([]string{t.title}, t.columns...)...)
		fmt.Fprintf(&text, "|---|%s\n", strings.Repeat("--:|", len(t.columns)))
		for _, row := range t.rows {
			cells := make([]string, len(t.columns))
			for i, column := range t.columns {
				if t.samples[cell(row, column)] != nil {
					cells[i] = figure(t.at(row, column))
				}
			}
			line(append([]string{row}, cells...)...)
		}
		text.WriteString("\n")
	}
	return text.String()
}

// parseTable reads the first table of what markdown wrote. It must have no empty cell.
func parseTable(text string) *table {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "\n\n")
	lines := strings.Split(text, "\n")
	cells := func(line string) []string { return strings.Split(strings.Trim(line, "| "), " | ") }
	header := cells(lines[0])
	t := newTable(header[0])
	for _, line := range lines[2:] {
		row := cells(line)
		for i := 1; i < len(row); i++ {
			t.add(row[0], header[i], must(strconv.ParseFloat(strings.ReplaceAll(row[i], ",", ""), 64)))
		}
	}
	return t
}
