package testenv

import "math/rand/v2"

// Strides returns the steps of a sweep that is quick, except with the race detector.
// With it, and outside a soak, they pick a seeded sample of the cases. Otherwise each step is 1.
func Strides() func() int {
	if !race || Soak() {
		return func() int { return 1 }
	}
	random := rand.New(rand.NewPCG(1, 1))
	return func() int { return 1 + random.IntN(32) }
}

// OneIn is Strides for a short list of cases. It says of each in turn whether to run it.
func OneIn(n int) func() bool {
	seen := 0
	return func() bool {
		seen++
		return !race || Soak() || (seen-1)%n == 0
	}
}

// Count is usual, or quicker where Strides takes a sample.
func Count(usual, quicker int) int {
	if race && !Soak() {
		return quicker
	}
	return usual
}

// Longest is Soak for a test that would take an hour with the race detector, and so stays a sample there.
func Longest() bool { return Soak() && !race }
