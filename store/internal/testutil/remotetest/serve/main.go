// Serve is the benchmark's S3 server on loopback, filled with as many simulated packs as its argument says.
//
// It prints its address, and then answers each line of its input with the counts
// since the line before, in JSON.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"

	"tensorfs/store/internal/testutil/remotetest"
)

func main() {
	if err := serve(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context) error {
	packs, err := strconv.Atoi(strings.Join(os.Args[1:], " "))
	if err != nil {
		return err
	}
	bucket := remotetest.New(1000)
	if err := bucket.Fill(ctx, packs); err != nil {
		return err
	}
	server := httptest.NewServer(bucket)
	defer server.Close()
	answers := json.NewEncoder(os.Stdout)
	err = answers.Encode(server.URL)
	for lines := bufio.NewScanner(os.Stdin); err == nil && lines.Scan(); {
		err = answers.Encode(bucket.TakeCounts())
	}
	return err
}
