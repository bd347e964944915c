package main

import (
	"math"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"tensorfs/store/hub"
)

// mirrorFlags are those of `serve --upstream`.
type mirrorFlags struct {
	options             hub.MirrorOptions
	tokenFile, keepFree string
}

func (f *mirrorFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.options.URL, "upstream", "", "fetch and store what is missing from the Hub, or the other serve, at `URL`")
	flags.StringVar(&f.tokenFile, "upstream-token-file", "", "send the upstream the token in `FILE` (default $"+hubTokenVariable+")")
	flags.StringArrayVar(&f.options.Allowed, "allow-model", nil, "fetch only names that match `GLOB`, such as 'org/*'; may be repeated")
	flags.DurationVar(&f.options.Refresh, "refresh", hub.DefaultRefresh, "ask the upstream about a branch again after `TIME`")
	flags.StringVar(&f.keepFree, "keep-free", "", "stop fetching where less than `SIZE` of the disk would stay free (default 1GiB)")
}

// parse returns nil without --upstream.
func (f *mirrorFlags) parse(flags *pflag.FlagSet) (_ *hub.MirrorOptions, err error) {
	if !flags.Changed("upstream") {
		for _, name := range []string{"upstream-token-file", "allow-model", "refresh", "keep-free"} {
			if flags.Changed(name) {
				return nil, usagef("--%s needs --upstream", name)
			}
		}
		return nil, nil
	}
	if f.options.Refresh < 0 {
		return nil, usagef("--refresh needs a time of 0 or more, such as 10m")
	}
	f.options.Refresh = max(f.options.Refresh, time.Nanosecond) // 0 would be the default
	if flags.Changed("keep-free") {
		bytes, err := humanize.ParseBytes(f.keepFree)
		if err != nil || bytes > math.MaxInt64/2 {
			return nil, usagef("--keep-free needs a size, such as 50GB")
		}
		f.options.KeepFree = max(int64(bytes), 1)
	}
	f.options.Token = strings.TrimSpace(os.Getenv(hubTokenVariable))
	if flags.Changed("upstream-token-file") {
		f.options.Token, err = readTokenFile(f.tokenFile, "the file of --upstream-token-file")
	}
	return &f.options, err
}
