package names

import (
	"regexp"
	"slices"
	"strings"
)

var numbers = regexp.MustCompile(`[0-9]+`)

// SortSteps puts the items whose names differ only in their numbers into the
// order of those, since a shell's glob has step-1000 before step-200. Each such
// series keeps its places among the other items.
func SortSteps[T any](items []T, name func(T) string) {
	padded := func(item T) string {
		return numbers.ReplaceAllStringFunc(name(item), func(n string) string {
			return strings.Repeat("0", max(0, maxSegmentLength-len(n))) + n
		})
	}
	byNumbers := func(a, b T) int { return strings.Compare(padded(a), padded(b)) }
	series := map[string][]T{}
	for _, item := range slices.SortedStableFunc(slices.Values(items), byNumbers) {
		pattern := numbers.ReplaceAllString(name(item), "0")
		series[pattern] = append(series[pattern], item)
	}
	for i, item := range items {
		pattern := numbers.ReplaceAllString(name(item), "0")
		items[i] = series[pattern][0]
		series[pattern] = series[pattern][1:]
	}
}
