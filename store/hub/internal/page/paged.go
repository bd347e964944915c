package page

import (
	"net/url"
	"strconv"
)

// paged is the part of a long list that one page shows.
type paged[T any] struct {
	Rows []T
	// First and Last count from 1.
	First, Last, Total int
	// Previous and Next are addresses, or empty.
	Previous, Next string
}

// paginate takes the page whose number the query has under key. key is also the ID of the list's section.
func paginate[T any](rows []T, perPage int, query url.Values, key string) paged[T] {
	pages := max(1, (len(rows)+perPage-1)/perPage)
	number, _ := strconv.Atoi(query.Get(key))
	number = min(max(number, 1), pages)
	start, end := (number-1)*perPage, min(number*perPage, len(rows))
	p := paged[T]{Rows: rows[start:end], First: start + 1, Last: end, Total: len(rows)}
	if number > 1 {
		p.Previous = linkFrom(query, key, strconv.Itoa(number-1)) + "#" + key
	}
	if number < pages {
		p.Next = linkFrom(query, key, strconv.Itoa(number+1)) + "#" + key
	}
	return p
}
