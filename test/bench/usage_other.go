//go:build !linux

package main

func (*process) family(string) []int         { return nil }
func (*process) proportionalMemory() float64 { return unmeasured }
func (*process) peakMemory() float64         { return unmeasured }
func cpuTime([]int) float64                  { return unmeasured }
func hardware() string                       { return "" }
