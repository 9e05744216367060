//go:build linux || darwin

package codex

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The watchdog reads orders from one pipe and writes how the command ended to
// another. An order is an int64: orderTerm, or a deadline on the system's
// monotonic clock, so that an order that was delayed extends nothing. The end
// of the orders, by choice or by the owner's death, means kill.
const (
	ordersFD  = 3
	reportFD  = 4
	orderTerm = -1
)

func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// watchedTree is the owner's side of a watchdog.
type watchedTree struct {
	watchdog       *plainTree
	orders, report *os.File
	lastResort     fuse
}

func startWatched(cmd *exec.Cmd, watchdog []string, deadline time.Time) (tree, error) {
	path, err := exec.LookPath(watchdog[0])
	if err = cmp.Or(cmd.Err, err); err != nil {
		return nil, err
	}
	theirOrders, orders, errOrders := os.Pipe()
	report, theirReport, errReport := os.Pipe()
	defer closeAll(theirOrders, theirReport)
	t := &watchedTree{watchdog: &plainTree{cmd: cmd}, orders: orders, report: report}
	if err = cmp.Or(errOrders, errReport); err == nil {
		t.expireAt(deadline)
		cmd.Path, cmd.Args = path, slices.Concat(watchdog, []string{cmd.Path}, cmd.Args[1:])
		cmd.ExtraFiles = []*os.File{theirOrders, theirReport}
		err = cmd.Start()
	}
	if err != nil {
		closeAll(orders, report)
		return nil, err
	}
	return t, nil
}

func (t *watchedTree) order(order int64) {
	_ = t.orders.SetWriteDeadline(time.Now().Add(time.Second))
	_ = binary.Write(t.orders, binary.NativeEndian, order) // If it is gone, wait says so.
}

func (t *watchedTree) note() {}

func (t *watchedTree) killMarked(variable string) bool {
	if !adoptsOrphans {
		return t.watchdog.killMarked(variable)
	}
	table := parents()
	return killMarked(table, table.below(t.watchdog.cmd.Process.Pid), variable)
}

func (t *watchedTree) term() { t.order(orderTerm) }

func (t *watchedTree) expireAt(deadline time.Time) {
	if !deadline.IsZero() {
		t.order(int64(max(monotonic()+time.Until(deadline), 0)))
	}
}

func (t *watchedTree) kill() {
	if t.orders.Close() == nil {
		_ = t.watchdog.cmd.Process.Signal(syscall.SIGCONT)
		t.lastResort.set(time.Now().Add(killTimeout+stopStep), t.watchdog.kill)
	}
}

func (t *watchedTree) wait() ExitError {
	defer closeAll(t.orders, t.report)
	own := t.watchdog.wait()
	t.lastResort.end()
	var reported ExitError
	_ = t.report.SetReadDeadline(time.Now().Add(stopStep))
	if json.NewDecoder(t.report).Decode(&reported) != nil {
		own.Code = cmp.Or(own.Code, -1) // Without a report, nothing is known to have succeeded.
		return own
	}
	return reported
}

// RunWatchdog is the whole life of a watchdog process, and never returns. Call
// it first thing in main, with the arguments that follow [Command.Watchdog]:
//
//	if len(os.Args) > 1 && os.Args[1] == "watchdog" {
//		codex.RunWatchdog(os.Args[2:])
//	}
//
// It runs that command on its own standard streams, and kills the command's
// tree when the command exits, the owner dies or says so, or the deadline of
// [Supervisor.Feed] passes. On Linux no descendant can leave that tree.
func RunWatchdog(args []string) {
	runtime.GOMAXPROCS(1)
	runtime.LockOSThread() // The command's death signal is tied to the thread that starts it.
	exit, err := watch(args)
	if err == nil {
		err = json.NewEncoder(os.NewFile(reportFD, "report")).Encode(exit)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "watchdog:", err)
		syscall.Exit(127)
	}
	syscall.Exit(0)
}

func watch(args []string) (exit ExitError, err error) {
	for _, fd := range []int{ordersFD, reportFD} {
		var stat unix.Stat_t
		if len(args) == 0 || unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFIFO {
			return exit, errors.New("this command is not for running by hand")
		}
		syscall.CloseOnExec(fd)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	if err := adoptOrphans(); err != nil {
		return exit, err
	}
	pid, err := syscall.ForkExec(args[0], args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: watchedAttributes()})
	if err != nil {
		return exit, fmt.Errorf("start %s: %w", args[0], err)
	}
	closeAll(os.Stdin, os.Stdout) // Each end must see when the other has closed.

	// Both goroutines end with the process.
	orders := make(chan int64)
	go readOrders(orders)
	var status syscall.WaitStatus
	exited, childless := make(chan struct{}), make(chan struct{})
	go reap(pid, &status, exited, childless)

	expired := obey(pid, orders, signals, exited)
	for giveUp := time.Now().Add(killTimeout); ; {
		for _, victim := range append(parents().below(os.Getpid()), -pid) {
			_ = syscall.Kill(victim, syscall.SIGKILL)
		}
		if closedWithin(childless, 10*time.Millisecond) {
			break
		}
		if time.Now().After(giveUp) {
			return exit, errors.New("some processes could not be killed")
		}
	}
	exit = exitOf(status)
	exit.Expired = expired
	return exit, nil
}

// obey returns when it is time to kill the tree, and reports whether the deadline is why.
func obey(pid int, orders <-chan int64, signals <-chan os.Signal, exited <-chan struct{}) (expired bool) {
	var deadline <-chan time.Time
	for {
		select {
		case order, open := <-orders:
			switch {
			case !open:
				return false
			case order == orderTerm:
				_ = syscall.Kill(pid, syscall.SIGTERM)
			default:
				deadline = time.After(time.Duration(order) - monotonic())
			}
		case <-deadline:
			return true
		case <-signals:
			return false
		case <-exited:
			return false
		}
	}
}

func readOrders(orders chan<- int64) {
	defer close(orders)
	pipe := os.NewFile(ordersFD, "orders")
	for order := int64(0); binary.Read(pipe, binary.NativeEndian, &order) == nil; {
		orders <- order
	}
}

// reap collects every child, adopted ones too, until there is none.
func reap(pid int, status *syscall.WaitStatus, exited, childless chan<- struct{}) {
	for {
		var ended syscall.WaitStatus
		switch got, err := syscall.Wait4(-1, &ended, 0, nil); {
		case got == pid:
			*status, pid = ended, 0
			close(exited)
		case errors.Is(err, syscall.ECHILD):
			close(childless)
			return
		}
	}
}
