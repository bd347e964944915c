package main

import (
	"strconv"
	"strings"
	"time"
)

// parseTime returns the end of the second that text names, so that a time which log prints finds its version.
func parseTime(text string, now time.Time) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return now.AddDate(0, 0, -int(days)), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly, time.TimeOnly, "15:04"} {
		t, err := time.ParseInLocation(layout, text, now.Location())
		if err != nil {
			continue
		}
		if t.Year() == 0 { // the last time that the clock showed this
			if t = time.Date(now.Year(), now.Month(), now.Day(), t.Hour(), t.Minute(), t.Second(), 0, now.Location()); t.After(now) {
				t = t.AddDate(0, 0, -1)
			}
		}
		if t.After(now) {
			return t, usagef("--at %s lies in the future", text)
		} else if t.Nanosecond() == 0 {
			t = t.Add(time.Second - time.Nanosecond)
		}
		return t, nil
	}
	return time.Time{}, usagef("--at takes a time such as \"2027-01-31 14:00\" or 14:00, or how long ago, such as 2h or 3d, not %q", text)
}
