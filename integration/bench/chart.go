//go:build linux

package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// A panel is one column of a table, as bars.
type panel struct {
	title  string
	table  *table
	column string
	rows   []string
}

const (
	panelWidth, panelHeight = 440, 240
	labelWidth, barWidth    = 175, 210
	rowHeight               = 24
)

// chart draws the figures that the page has, so that the two agree whichever sections were measured.
func chart(page string) []byte {
	_, sizes, _ := cutBlock(page, "size")
	_, reads, _ := cutBlock(page, "read")
	size, read := parseTable(sizes), parseTable(reads)
	mounts := slices.DeleteFunc(slices.Clone(read.rows), func(row string) bool {
		return strings.HasPrefix(row, "plain files") || strings.Contains(row, warmed) || row == limitName+asUser
	})
	panels := []panel{
		{"Five related models, % of their size (less is better)", size, familyColumn, size.rows},
		{"Ten bf16 checkpoints, % of their size (less is better)", size, bf16Column, size.rows},
		{"Cold read through a mount, MB/s", read, coldRead, mounts},
		{"Cold mmap through a mount, MB/s", read, coldMmap, mounts},
	}
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", 2*panelWidth, 2*panelHeight+10)
	svg = append(svg, `<rect width="100%" height="100%" fill="white"/>`+"\n"...)
	for i, p := range panels {
		svg = p.draw(svg, i%2*panelWidth, i/2*panelHeight)
	}
	return append(svg, "</svg>\n"...)
}

func (p panel) draw(svg []byte, x, y int) []byte {
	var largest float64
	for _, row := range p.rows {
		largest = max(largest, p.table.at(row, p.column))
	}
	svg = fmt.Appendf(svg, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", x+12, y+24, html.EscapeString(p.title))
	for i, row := range p.rows {
		value, top, color := p.table.at(row, p.column), y+38+i*rowHeight, "#aab2bd"
		if strings.HasPrefix(row, "tensorfs") {
			color = "#1f6feb"
		}
		width := int(value / largest * barWidth)
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, x+labelWidth-8, top+13, html.EscapeString(row))
		svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%d" height="17" fill="%s"/>`, x+labelWidth, top, width, color)
		svg = fmt.Appendf(svg, `<text x="%d" y="%d">%s</text>`+"\n", x+labelWidth+width+6, top+13, figure(value))
	}
	return svg
}
