//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"
)

// measurePage times the page of serve on the large store of measureScale.
func measurePage(b *bench) []*table {
	const column = "10,000 models"
	store, t := b.storeOf(10_000), newTable("ms")
	for range b.runs {
		b.whileServing(store, func(url string) {
			t.add("overview, at the first visit", column, timeToFetch(url, "10,000 models"))
		})
	}
	b.whileServing(store, func(url string) {
		start := time.Now()
		for status := 0; status != http.StatusNoContent; {
			status, _ = fetch(url + "page/measured")
		}
		t.add("from then until its figures appear", column, 1e3*time.Since(start).Seconds())
		for range 3 * b.runs {
			t.add("overview with figures", column, timeToFetch(url, "Saved by dedup"))
			t.add("overview, searched and sorted", column, timeToFetch(url+"?q=model&sort=name", "org-0/model-99"))
			t.add("one model", column, timeToFetch(url+"?model=org-5/model-5", "Removal frees"))
		}
	})
	return []*table{t}
}

var pageAddress = regexp.MustCompile(`http://127\.0\.0\.1:\d+/views/`)

func (b *bench) whileServing(store string, visit func(url string)) {
	server := b.onStore(store, "serve", "--listen", "127.0.0.1:0")
	output := must(server.StdoutPipe())
	check(server.Start())
	defer func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	}()
	visit(pageAddress.FindString(must(bufio.NewReader(output).ReadString('\n'))))
}

func fetch(url string) (status int, body string) {
	response := must(http.Get(url)) //nolint:bodyclose // the linter does not see through must
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		check(fmt.Errorf("%s answers %s", url, response.Status))
	}
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// timeToFetch returns milliseconds. The page must have the given text.
func timeToFetch(url, text string) float64 {
	start := time.Now()
	if _, body := fetch(url); !strings.Contains(body, text) {
		check(fmt.Errorf("%s does not show %q", url, text))
	}
	return 1e3 * time.Since(start).Seconds()
}
