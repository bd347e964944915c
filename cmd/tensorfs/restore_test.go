//go:build linux

package main

import (
	"testing"
	"time"
)

func TestTheTimesOfARestore(t *testing.T) {
	now := time.Date(2027, 1, 2, 17, 56, 30, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"2h": "2027-01-02 15:56:30", "3d": "2026-12-30 17:56:30",
		"17:56": "2027-01-02 17:56:00", "23:00": "2027-01-01 23:00:00", "09:01:02": "2027-01-02 09:01:02",
		"2027-01-02": "2027-01-02 00:00:00", "2027-01-01T08:00": "2027-01-01 08:00:00", "2027-01-01T08:00:00Z": "2027-01-01 09:00:00",
		"2030-01-01": "", "-2h": "", "3": "", "yesterday": "",
	} {
		at, err := parseTime(text, now)
		if got := at.In(now.Location()).Format(time.DateTime); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q gives %s (error: %v), want %q", text, got, err, want)
		}
	}
}
