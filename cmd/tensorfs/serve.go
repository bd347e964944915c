package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"tensorfs/store"
	"tensorfs/store/hub"
	"tensorfs/store/view"
)

const (
	tokenVariable = "TENSORFS_TOKEN"
	maxTokenSize  = 4096
)

func (a *app) serve() *cobra.Command {
	var options hub.Options
	var listen, tokenFile string
	var mirror mirrorFlags
	command := &cobra.Command{
		Use:   "serve",
		Short: "Serve the store over HTTP, as a page and a Hugging Face endpoint",
		Long: `Serve the store over HTTP until Ctrl-C.

  http://127.0.0.1:8700/views/                          a page of what the store holds
  HF_ENDPOINT=http://127.0.0.1:8700                     every model as it was added
  HF_ENDPOINT=http://127.0.0.1:8700/views/safetensors   as safetensors
  http://127.0.0.1:8700/views/tvm/NAME/resolve/REV/     as TVM shards, for WebLLM

It answers only the store's owner, its group if it is shared, and root. Other
users and other machines need a bearer token, from $` + tokenVariable + ` or
--token-file, or else --allow-anyone. A browser asks for it as a password.
Such a server shows the models of only those adopted folders that --folder names.

With --upstream https://huggingface.co it is a mirror. It fetches what it is
asked for and lacks, stores that, and serves it also while the upstream is down.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	command.RunE = a.withStore(func(ctx context.Context, s *store.Store, _ []string) (err error) {
		if options.Token, err = readToken(tokenFile, command.Flags().Changed("token-file")); err != nil {
			return err
		}
		address, err := net.ResolveTCPAddr("tcp", listen)
		switch {
		case err != nil:
			return usagef("--listen needs HOST:PORT: %w", err)
		case options.Token != "" && options.AnyHost:
			return usagef("--allow-anyone contradicts the token from $%s or --token-file: leave one out", tokenVariable)
		case options.Token == "" && !options.AnyHost && !address.IP.IsLoopback():
			return usagef("%q is not loopback, so other machines could read every model: set $%s, or give --token-file or --allow-anyone", listen, tokenVariable)
		}
		if err := checkAdopted(s, options.Folders); err != nil {
			return err
		}
		if options.Mirror, err = mirror.parse(command.Flags()); err != nil {
			return err
		}
		if err := options.Check(); err != nil {
			return usageError{err}
		}
		options.Log = startLog()
		handler, err := hub.NewHandler(view.New(s), options)
		if err != nil {
			return err
		}
		listener, err := net.ListenTCP("tcp", address)
		if err != nil {
			return fmt.Errorf("%w: choose another address with --listen", err)
		}
		signal.Ignore(syscall.SIGPIPE) // a server must outlive the reader of its log
		role := ""
		if options.Mirror != nil {
			limitMemory()
			role = " as a mirror of " + options.Mirror.URL
		}
		say("serving on http://%s%s; %s; Ctrl-C stops", listener.Addr(), role, browseHint(listener.Addr(), options.Token != ""))
		return hub.Serve(ctx, listener, handler)
	})
	command.Flags().StringVar(&listen, "listen", "127.0.0.1:8700", "listen on `HOST:PORT`; port 0 takes a free one")
	command.Flags().StringVar(&tokenFile, "token-file", "", "demand the bearer token in `FILE` (default $"+tokenVariable+")")
	command.Flags().BoolVar(&options.AnyHost, "allow-anyone", false, "answer everyone without a token, on any address and under any host name")
	command.Flags().StringArrayVar(&options.Origins, "allow-origin", nil, "let web pages from `ORIGIN` read; may be repeated")
	mirror.addTo(command.Flags())
	addFolderFlag(command.Flags(), &options.Folders)
	return command
}

func browseHint(address net.Addr, hasToken bool) string {
	text := fmt.Sprintf("browse it at http://%s/views/", address)
	if hasToken {
		text += ", with the token as the password"
	}
	return text
}

// readToken returns "" if none was asked for.
func readToken(path string, fromFile bool) (string, error) {
	if !fromFile {
		text, set := os.LookupEnv(tokenVariable)
		if text = strings.TrimSpace(text); set && text == "" {
			return "", fmt.Errorf("$%s is empty: put a token in it, or unset it", tokenVariable)
		}
		return text, nil
	}
	return readTokenFile(path, "the file of --token-file")
}

var errNoToken = fmt.Errorf("must hold one token of 1 to %d bytes", maxTokenSize)

// readTokenFile calls the file what, since its path may be a token that was given by mistake.
func readTokenFile(path, what string) (string, error) {
	var text []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(transform.NewReader(io.LimitReader(file, 4*maxTokenSize), unicode.BOMOverride(transform.Nop)))
	}
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		err = failed.Err
	}
	token := strings.TrimSpace(string(text))
	if err != nil {
		return "", fmt.Errorf("%s cannot be read: %w", what, err)
	} else if token == "" || len(text) > maxTokenSize {
		return "", fmt.Errorf("%s %w", what, errNoToken)
	}
	return token, nil
}
