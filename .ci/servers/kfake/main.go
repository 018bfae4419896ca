// Runs franz-go's kfake for one scenario. protocol-tests/src/kafka/other_server.rs describes the
// lines that it reads and prints.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func main() {
	// kfake numbers its brokers from 0, and the scenarios from 1. So it starts four and drops the first.
	cluster, err := kfake.NewCluster(
		kfake.NumBrokers(4),
		kfake.GroupMinSessionTimeout(time.Second),
		kfake.BrokerConfigs(map[string]string{
			"log.cleaner.backoff.ms": "500",
			"log.retention.ms":       "-1",
		}),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	addresses := cluster.ListenAddrs()[1:]
	if err := cluster.RemoveNode(0); err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Join(addresses, ","))

	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		if err := obey(cluster, strings.Fields(orders.Text())); err != nil {
			fmt.Println(err)
		} else {
			fmt.Println("ok")
		}
	}
}

func obey(cluster *kfake.Cluster, words []string) error {
	order, name := words[0], words[1]
	switch order {
	case "create-topic":
		partitions, err := strconv.Atoi(words[2])
		if err != nil {
			return err
		}
		return cluster.CreateTopic(name, int32(partitions), parseSettings(words[3:]))
	case "delete-topic":
		return cluster.DeleteTopic(name)
	case "set-group":
		settings := parseSettings(words[2:])
		cluster.SetGroupConfigs(name, settings)
		// kfake accepts a group's timers for KIP-848, but uses only those of the brokers.
		for setting, value := range settings {
			if strings.HasPrefix(setting, "consumer.") {
				if err := setOnBrokers(cluster, "group."+setting, value); err != nil {
					return err
				}
			}
		}
		return nil
	}
	return fmt.Errorf("unknown order %q", order)
}

func parseSettings(words []string) map[string]string {
	settings := map[string]string{}
	for _, word := range words {
		name, value, _ := strings.Cut(word, "=")
		settings[name] = value
	}
	return settings
}

func setOnBrokers(cluster *kfake.Cluster, name, value string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	if err != nil {
		return err
	}
	defer client.Close()
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker,
		Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}
	response, err := request.RequestWith(context.Background(), client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Resources[0].ErrorCode)
}
