// franz-go, by Produce and PollFetches. src/job.rs describes its arguments and its output.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const keyLen = 12

var touched byte

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func number(index int) int { return must(strconv.Atoi(os.Args[index])) }

func cpuTime() int64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func main() {
	seeds := []kgo.Opt{kgo.SeedBrokers(strings.Split(os.Args[2], ",")...)}
	if ca := os.Getenv("BENCH_CA"); ca != "" {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(ca)))
		seeds = append(seeds, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
	}
	var pool []byte
	if os.Args[1] == "produce" {
		pool = must(os.ReadFile(os.Args[7]))
	}
	began, cpu := time.Now(), cpuTime()
	latencies := []int64{0}
	if pool != nil {
		produce(seeds, pool)
	} else {
		latencies = append(latencies, consume(seeds)...)
	}
	cpu, elapsed := cpuTime()-cpu, time.Since(began).Nanoseconds()
	latencies = latencies[len(latencies)/5:]
	slices.Sort(latencies)
	_, status, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "VmHWM:")
	peak := must(strconv.Atoi(strings.Fields(status)[0])) << 10
	fmt.Println(cpu, elapsed, peak, latencies[len(latencies)/2], latencies[len(latencies)*99/100])
}

func produce(seeds []kgo.Opt, pool []byte) {
	topic, count, stride, interval := os.Args[3], number(5), keyLen+number(8), time.Duration(number(9))
	codecs := map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression()}
	linger := 5 * time.Millisecond
	if interval > 0 {
		linger = 0
	}
	client := must(kgo.NewClient(append(seeds, kgo.ProducerLinger(linger), kgo.ProducerBatchCompression(codecs[os.Args[6]]),
		kgo.MaxBufferedBytes(64<<20), kgo.MaxBufferedRecords(1_000_000))...))
	check := func(_ *kgo.Record, err error) { must(0, err) }
	due := time.Now()
	for sent := range count {
		record := pool[sent*stride%len(pool):][:stride]
		value := record[keyLen:]
		if interval > 0 {
			due = due.Add(interval)
			// Go's own sleep is too coarse for this pace.
			if wait := syscall.NsecToTimespec(int64(time.Until(due))); wait.Nano() > 0 {
				for syscall.Nanosleep(&wait, &wait) != nil {
				}
			}
			value = slices.Clone(value)
			binary.BigEndian.PutUint64(value, uint64(due.UnixNano()))
		}
		client.Produce(context.Background(), &kgo.Record{Topic: topic, Key: record[:keyLen], Value: value}, check)
	}
	must(0, client.Flush(context.Background()))
}

func consume(seeds []kgo.Opt) (latencies []int64) {
	starts, isPaced := map[int32]kgo.Offset{}, number(9) > 0
	for partition := range number(4) {
		starts[int32(partition)] = kgo.NewOffset().At(0)
	}
	client := must(kgo.NewClient(append(seeds, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{os.Args[3]: starts}))...))
	for left := number(5); left > 0; {
		fetches := client.PollFetches(context.Background())
		must(0, fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			touched ^= record.Value[len(record.Value)-1]
			left--
			if isPaced {
				latencies = append(latencies, time.Now().UnixNano()-int64(binary.BigEndian.Uint64(record.Value)))
			}
		})
	}
	return latencies
}
