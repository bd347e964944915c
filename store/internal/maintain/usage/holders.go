package usage

import "math"

// holderSets numbers sets of holders, so that an object needs only one number
// to say who has it. Each set is an earlier one with a higher holder added.
type holderSets []holderSet

type setID int32

const noHolders setID = 0

type holderSet struct {
	rest        setID
	last, count int32
	// grown is the set that was last made of this one.
	grown setID
}

func newHolderSets() holderSets { return holderSets{noHolders: {last: -1}} }

// with returns a set with one more holder. No holder may come after a higher one.
func (sets *holderSets) with(id setID, holder int32) setID {
	set := (*sets)[id]
	if set.last == holder {
		return id
	}
	if (*sets)[set.grown].last != holder {
		(*sets)[id].grown = setID(len(*sets))
		*sets = append(*sets, holderSet{rest: id, last: holder, count: set.count + 1})
	}
	return (*sets)[id].grown
}

// match tells of each set whether some, and whether all, of its holders are chosen.
func (sets holderSets) match(isChosen func(holder int) bool) (some, all []bool) {
	some, all = make([]bool, len(sets)), make([]bool, len(sets))
	all[noHolders] = true
	for id := 1; id < len(sets); id++ {
		set := sets[id]
		inside := isChosen(int(set.last))
		some[id] = inside || some[set.rest]
		all[id] = inside && all[set.rest]
	}
	return some, all
}

// tally returns a zero for each set.
func (sets holderSets) tally() []float64 { return make([]float64, len(sets)) }

// spread returns for each holder the sum of the tallies of the sets that it is in. It uses up the tally.
func (sets holderSets) spread(tally []float64, holders int) []int64 {
	sums := make([]float64, holders)
	for id := len(sets) - 1; id > 0; id-- {
		sums[sets[id].last] += tally[id]
		tally[sets[id].rest] += tally[id]
	}
	rounded := make([]int64, holders)
	for i, sum := range sums {
		rounded[i] = int64(math.Round(sum))
	}
	return rounded
}
