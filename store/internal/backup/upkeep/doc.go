// Package upkeep keeps a store's backup current, and the store within its limit.
//
//	setting up and ending   setup.go, pins.go
//	a round                 round.go, update.go, send.go, evict.go, pace.go
//	when rounds run         tend.go
//	how things stand        status.go, verify.go, cure.go
package upkeep
