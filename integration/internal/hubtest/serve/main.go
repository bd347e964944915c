// Serve runs a hubtest.Hub for tests in other languages. Its arguments are pairs of a name and a directory. It prints
// its URL, and ends with its input. Last it prints the path of each file that it has been asked to send.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"time"

	"tensorfs/integration/internal/harness"
	"tensorfs/integration/internal/hubtest"
)

// paced is a link of limited speed.
type paced struct {
	http.ResponseWriter
	bytesASecond float64
	due          time.Time
}

func (w *paced) Write(p []byte) (int, error) {
	// A link cannot make up for lost time beyond what its buffers hold.
	const buffered = 20 * time.Millisecond
	if earliest := time.Now().Add(-buffered); w.due.Before(earliest) {
		w.due = earliest
	}
	w.due = w.due.Add(time.Duration(float64(len(p)) / w.bytesASecond * float64(time.Second)))
	time.Sleep(time.Until(w.due))
	return w.ResponseWriter.Write(p)
}

func main() {
	rate := flag.Float64("rate", 0, "how many `MB/s` each download gets, if not all there are")
	flag.Parse()
	hub := hubtest.Start()
	if *rate > 0 {
		hub.SendWith(func(w http.ResponseWriter, r *http.Request, path string, data []byte) {
			hubtest.Send(&paced{w, *rate * 1e6, time.Now()}, r, path, data)
		})
	}
	for pair := range slices.Chunk(flag.Args(), 2) {
		files, err := harness.ReadFiles(pair[1])
		if err != nil {
			log.Fatal(err)
		}
		hub.Push(pair[0], "main", files)
	}
	fmt.Println(hub.URL)
	_, _ = io.Copy(io.Discard, os.Stdin) // however it ends
	hub.Close()
	for _, r := range hub.Requests() {
		if path := r.URL.Query().Get("path"); path != "" && r.Method == http.MethodGet {
			fmt.Println(path)
		}
	}
}
